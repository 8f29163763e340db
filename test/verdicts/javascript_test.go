//go:build linux

package verdicts

import (
	"testing"

	"github.com/sandq/sandq/api"
)

func TestJavaScriptModules(t *testing.T) {
	module := commands{file: "main.mjs", run: "node main.mjs"}
	// No usual command runs a mix of the two styles.
	mixed := []way{cold, runCode, session}
	check(t, in("javascript", []program{
		{name: "top-level await", code: "console.log(await Promise.resolve(7))", stdout: "7\n", usual: module},
		{name: "await before a bracket", code: "await (async () => console.log(7))()", stdout: "7\n", usual: module, only: once},
		{name: "import", stdin: "7", stdout: "7 true\n", usual: module, code: `import fs from 'fs';
console.log(fs.readFileSync(0, 'utf8'), import.meta.url === 'file://' + process.argv[1]);`},
		{name: "await with require", code: "const fs = require('fs'); if (require.main === module) console.log(await fs.promises.readFile(__dirname + '/f', 'utf8'))",
			files: map[string]string{"f": "7"}, stdout: "7\n", only: mixed},
		{name: "helpers of both styles", code: "import { a } from './a.js'; import b from './b.js'; console.log(a, b, require('./b.js'))",
			files: map[string]string{"a.js": "export const a = 1", "b.js": "module.exports = 2"}, stdout: "1 2 2\n", only: mixed},
		{name: "a package of modules", code: "import { a } from './a.js'; console.log(a)", stdout: "1\n", only: once,
			files: map[string]string{"a.js": "export const a = 1", "package.json": `{"type": "module"}`}},
		{name: "CommonJS that has the words", stdout: "true 8 undefined\ntick\npromise\n", code: `// import, export
async function f() { await (0); console.log('promise'); }
sloppy = 010;
f(); process.nextTick(() => console.log('tick'));
console.log(require.main === module, sloppy, typeof fs);
return;`},
		{name: "CommonJS with for await", stdin: "1\n2\n", stdout: "1\n2\n", code: `const lines = require('readline').createInterface({ input: process.stdin });
const printer = { await(text) { console.log(text) } };
(async () => { for await (undeclared of lines) printer.await(undeclared); })()`},
		{name: "a SyntaxError while running", code: "console.log('once'); eval('await import x')", stdout: "once\n", exitCode: 1, stderr: "SyntaxError"},
		{name: "a module that throws", code: "console.log(await 'once'); throw new Error('boom')", stdout: "once\n", exitCode: 1, stderr: "boom", usual: module, only: once},
		{name: "a module that exits", code: "await 0; process.exit()", usual: module, only: once},
		{name: "an await that never ends", code: "await new Promise(() => {})", exitCode: 13, usual: module, only: once},
		{name: "a fault in a module", code: "import fs from 'fs';\nlet = = 1", exitCode: 1, stderr: "SyntaxError: Unexpected", usual: module, only: once},
		{name: "a module that starts itself in a thread", stdout: "7\n", usual: module, only: once, code: `import { Worker, isMainThread, parentPort } from 'worker_threads';
if (isMainThread) new Worker(new URL(import.meta.url)).on('message', console.log); else parentPort.postMessage('7');`},
	}))
}

func TestJavaScriptLimits(t *testing.T) {
	const down = "const down = n => n === 0 ? 0 : down(n - 1) + 1;"
	small := api.Limits{MemoryMB: 256}
	check(t, in("javascript", []program{
		{name: "much garbage", code: "const k=[]; for (let i=0;i<1e7;i++) k[i%5e5]={a:i,b:[i]}", limits: small, except: []way{asRow}},
		{name: "most of the memory", limits: small, only: once, stdout: "true\n", code: `const k = [];
for (let i = 0; i < 66000; i++) k[i % 22000] = new Array(1000).fill(i);
console.log(process.memoryUsage().heapUsed > 165 * 2 ** 20)`},
		{name: "a deep stack", code: down + "console.log(down(1e6))", stdout: "1000000\n", usual: commands{run: "node --stack-size=500000 main.js"}},
		{name: "a small stack", code: down + "down(1e6)", limits: api.Limits{StackMB: 4}, exitCode: 1, stderr: "RangeError", only: once},
		{name: "endless recursion", code: down + "down(-1)", limits: small, exitCode: 1, stderr: "RangeError", only: once},
	}))
}

func TestJavaScriptThatNeedsTooMuchIsOutOfMemory(t *testing.T) {
	t.Parallel()
	p := program{language: "javascript", code: "const k = []; for (;;) k.push(new Array(1000).fill(1))", limits: api.Limits{MemoryMB: 128}}
	if job := run(t, p.request()); job.Status != api.StatusOutOfMemory {
		t.Errorf("the job is %s, with stderr %.500q", job.Status, job.Stderr)
	}
}

// Makes Node run a .js file as an ES module if it is not valid as CommonJS.
// The choice is made by parsing, so no part of a program runs twice.
const Module = require('module');
const { pathToFileURL } = require('url');

function isModule(source, vm) {
  // CommonJS would take "await (x)" for a call of a function of that name, so it is made
  // unambiguous. "for await (" and a function or method named await stay as they are.
  const plain = source.replace(/(?<![.#\w$]|\b(?:function|for)\s+)await(?=\s*[([`])(?!\s*\([^()]*\)\s*\{)/g, 'await void ');
  try {
    vm.compileFunction(plain, ['exports', 'require', 'module', '__filename', '__dirname']);
    return false;
  } catch (error) {
    return error.name === 'SyntaxError';
  }
}

// Node runs this for each import, in a thread of its own.
const loader = `
import fs from 'node:fs';
import vm from 'node:vm';
${isModule}
export async function load(url, context, next) {
  const ambiguous = url.startsWith('file:') && url.endsWith('.js') && context.format === 'commonjs';
  const source = ambiguous && fs.readFileSync(new URL(url), 'utf8');
  return ambiguous && isModule(source, vm) ? { format: 'module', source, shortCircuit: true } : next(url, context);
}`;

const runMain = Module.runMain;
Module.runMain = (file = process.argv[1]) => {
  const fs = require('fs');
  if (!Module.register || !file.endsWith('.js') || !fs.existsSync(file) || !isModule(fs.readFileSync(file, 'utf8'), require('vm'))) {
    return runMain(file);
  }
  Module.register('data:text/javascript,' + encodeURIComponent(loader));

  // A program may mix the two styles.
  const main = (process.mainModule = Object.assign(new Module('.'), { filename: file }));
  Object.assign(globalThis, {
    require: Module.createRequire(file), module: main, exports: main.exports, __filename: file, __dirname: require('path').dirname(file),
  });

  // This is Node's own exit code for a top-level await that never settles.
  const unsettled = () => { process.exitCode = process.exitCode || 13; };
  process.once('beforeExit', unsettled);
  return import(pathToFileURL(file)).finally(() => process.off('beforeExit', unsettled));
};

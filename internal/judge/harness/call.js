// Calls one function of a job's code with the arguments on stdin, and saves what it returns.
// The worker adds a call of main to this file, and runs it as the job's program.

// load runs the code, and returns its top-level declaration or export of each name.
async function load(code, names, file) {
  const { createRequire } = await import('node:module');
  const { compileFunction } = await import('node:vm');
  // A name that only Node defines, such as parseInt, is not the code's.
  globalThis.sandqGlobals = Object.fromEntries(names.map((name) => [name, globalThis[name]]));
  const lookUp = `[${names.map((name) => `typeof ${name} === 'undefined' || ${name} === sandqGlobals.${name} ? undefined : ${name}`)}]`;
  const source = code.replace(/^\uFEFF?(#!.*)?/, '');
  const module = { exports: {} };
  let run;
  try {
    run = compileFunction(`${source}\n;return ${lookUp}`, ['require', 'module', 'exports', '__filename', '__dirname'], { filename: file });
  } catch (error) {
    if (!/\b(import|export|await)\b/.test(error.message)) throw error;
    globalThis.require = createRequire(file);
    // A module must be a file, if it is to import the job's other files.
    const saved = file.replace(/\w+\.js$/, 'sandq-solution.mjs');
    (await import('node:fs')).writeFileSync(saved, `${source}\n;export const sandqFound = ${lookUp}`);
    return (await import((await import('node:url')).pathToFileURL(saved))).sandqFound;
  }
  const declared = run(createRequire(file), module, module.exports, file, process.cwd());
  const exported = (name) => (module.exports?.name === name ? module.exports : module.exports?.[name]);
  return names.map((name, i) => declared?.[i] ?? exported(name));
}

// find returns the function. A bare name may also be a method of the class Solution.
function find(first, solution, parts) {
  let [holder, found, rest] = first === undefined && parts.length === 1 ? [null, solution, parts] : [null, first, parts.slice(1)];
  for (const part of rest) {
    holder = typeof found === 'function' && !Object.hasOwn(found, part) ? new found() : found;
    found = holder?.[part];
  }
  return typeof found === 'function' ? found.bind(holder) : undefined;
}

// encode is JSON.stringify, but keeps the digits of a BigInt, and refuses what that would turn into null or {}.
function encode(value) {
  if (value === undefined || value === null) return 'null';
  if (typeof value === 'bigint') return value.toString();
  if (typeof value === 'string' || typeof value === 'boolean' || Number.isFinite(value)) return JSON.stringify(value);
  if (typeof value !== 'object' || value instanceof Set) {
    throw new TypeError(`it holds ${typeof value === 'number' ? value : `a ${value instanceof Set ? 'Set' : typeof value}`}`);
  }
  if (typeof value.toJSON === 'function') return encode(value.toJSON());
  if (!(value instanceof Map) && Symbol.iterator in value) return `[${Array.from(value, (item) => encode(item))}]`;
  const entries = value instanceof Map ? [...value] : Object.entries(value);
  return `{${entries.filter(([, item]) => item !== undefined).map(([key, item]) => `${JSON.stringify(String(key))}:${encode(item)}`)}}`;
}

async function main(code, call, resultPath) {
  const fs = await import('node:fs');
  const { resolve } = await import('node:path');
  const [file, resultFile] = [resolve('solution.js'), resolve(resultPath)];
  const args = JSON.parse(fs.readFileSync(0, 'utf8'));
  const parts = call.split('.');
  let value;
  try {
    const found = find(...(await load(code, [parts[0], 'Solution'], file)), parts);
    if (!found) {
      console.error(`the code defines no function ${call}`);
      process.exit(1);
    }
    value = await found(...args);
  } catch (error) {
    console.error(error);
    console.error(String(error));
    process.exit(1);
  }
  let result;
  try {
    result = `value\n${encode(value)}`;
  } catch (error) {
    result = `not JSON\n${error.message}`;
  }
  fs.writeFileSync(resultFile, result);
  process.exit(0);
}

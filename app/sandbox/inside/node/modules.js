// Lets one file mix `require` with `import` and top-level `await`, which plain Node refuses.
"use strict";
const Module = require("module");
const path = require("path");
const vm = require("vm");

// Pipes are asynchronous by default, and what is queued on one is lost at a kill or an exit.
if (require("worker_threads").isMainThread) {
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
}

function syntaxError(body) {
  try {
    vm.compileFunction(body);
    return "";
  } catch (error) {
    return error.message;
  }
}

// Outside a module, `await (x)` parses as a call of a function named await.
function awaitsInDisguise(source) {
  const plain = source.replace(/(?<![.\w$])await(?=\s*[(\[`])/g, "await void");
  if (plain === source || !syntaxError(plain)) return false;
  return !syntaxError(`async () => {${plain.replace(/^#!/, "//")}\n}`);
}

// Whether `source` is an ES module. Node finds that out by itself, but for two forms of await.
function prepareJavaScript(main, source) {
  if (!/\b(import|export|await)\b/.test(source)) return false;
  const error = syntaxError(source);
  const overlooked = error ? error.includes("in template expression") : awaitsInDisguise(source);
  if (overlooked) require("./loader.js").runAsModule(main, source);
  return overlooked || Boolean(error);
}

// Gives an ES module the names that CommonJS has. Its own declarations shadow them.
function lendCommonJsNames(main) {
  const module = new Module(main);
  const require = Object.assign(Module.createRequire(main), { main: module });
  const names = { require, module, exports: module.exports };
  Object.assign(names, { __filename: main, __dirname: path.dirname(main) });
  for (const [name, value] of Object.entries(names)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
}

function prepare(main, source) {
  const language = main.endsWith(".ts") ? require("./typescript.js").prepare : prepareJavaScript;
  if (language(main, source)) lendCommonJsNames(main);
}

module.exports = { prepare };

// Lets one file mix `require` with `import` and top-level `await`, which plain Node refuses.
"use strict";
const Module = require("module");
const path = require("path");
const vm = require("vm");

// Pipes are asynchronous by default, and what is queued on one is lost at a kill or an exit.
if (require("worker_threads").isMainThread) {
  for (const stream of [process.stdout, process.stderr]) stream._handle?.setBlocking?.(true);
}

function isCommonJs(source) {
  if (!/\b(import|export|await)\b/.test(source)) return true;
  try {
    vm.compileFunction(source);
    return true;
  } catch {
    return false;
  }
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
  if (main.endsWith(".ts")) {
    if (require("./typescript.js").prepare(main, source) === "module") lendCommonJsNames(main);
  } else if (!isCommonJs(source)) {
    lendCommonJsNames(main);
  }
}

module.exports = { prepare };

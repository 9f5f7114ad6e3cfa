// Puts hooks.mjs into Node's ES module loader. Hooks cost a thread, so this is done on demand.
"use strict";
const Module = require("module");
const { pathToFileURL } = require("url");

let registered = false;

// `sources` maps URLs to JavaScript that stands in for their files.
function register(sources = {}) {
  if (!registered) Module.register("./hooks.mjs", pathToFileURL(__filename), { data: sources });
  registered = true;
}

function runAsModule(main, code) {
  register({ [pathToFileURL(main)]: code });
  const { runMain } = Module;
  Module.runMain = () => {
    Module.runMain = runMain;
    const unsettled = () => (process.exitCode ??= 13);
    process.on("exit", unsettled);
    import(pathToFileURL(main)).finally(() => process.off("exit", unsettled));
  };
}

module.exports = { register, runAsModule };

// Runs TypeScript as tsx does: as CommonJS, or as an ES module if it awaits at the top level.
"use strict";
const fs = require("fs");
const Module = require("module");
const { pathToFileURL } = require("url");
const { candidates, compile } = require("./compile.js");

const compiled = new Map();
process.setSourceMapsEnabled(true);

for (const extension of [".ts", ".tsx", ".cts", ".mts"]) {
  require.extensions[extension] = (module, file) => {
    const { code, error } = compiled.get(file) ?? compile(file, fs.readFileSync(file), "cjs");
    if (error) throw new SyntaxError(error);
    module._compile(code, file);
  };
}

const resolve = Module._resolveFilename;
Module._resolveFilename = function (specifier, ...rest) {
  let missing;
  for (const each of [specifier, ...candidates(specifier)]) {
    try {
      return resolve.call(this, each, ...rest);
    } catch (error) {
      missing ??= error;
    }
  }
  throw missing;
};

// Compiles the main file, and returns which kind of module it turned out to be.
function prepare(main, source) {
  let result = compile(main, source, "cjs");
  const isModule = result.error?.includes("Top-level await") || isModulePackage();
  if (isModule) result = compile(main, source, "esm");
  if (result.error) {
    process.stderr.write(result.error);
    process.exit(1);
  }
  // Hooks cost a thread, so they are for programs that may reach the ES module loader.
  if (isModule || /\bimport\s*\(/.test(source)) {
    const data = isModule ? { [pathToFileURL(main)]: result.code } : {};
    Module.register("./hooks.mjs", pathToFileURL(__filename), { data });
  }
  if (isModule) Module.runMain = () => runModule(main);
  else compiled.set(main, result);
  return isModule ? "module" : "commonjs";
}

function isModulePackage() {
  return fs.existsSync("package.json") && /"type"\s*:\s*"module"/.test(fs.readFileSync("package.json"));
}

function runModule(main) {
  const unsettled = () => (process.exitCode ??= 13);
  process.on("exit", unsettled);
  import(pathToFileURL(main)).then(
    () => process.off("exit", unsettled),
    (error) => {
      process.off("exit", unsettled);
      throw error;
    },
  );
}

module.exports = { prepare };

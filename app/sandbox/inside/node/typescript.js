// Runs TypeScript as tsx does: as CommonJS, or as an ES module if it awaits at the top level.
"use strict";
const fs = require("fs");
const Module = require("module");
const { candidates, compile, reject } = require("./compile.js");
const { register, runAsModule } = require("./loader.js");

const compiled = new Map();
process.setSourceMapsEnabled(true);

for (const extension of [".ts", ".tsx", ".cts", ".mts"]) {
  require.extensions[extension] = (module, file) => {
    const { code, error } = compiled.get(file) ?? compile(file, fs.readFileSync(file), "cjs");
    if (error) reject(error);
    if (/\bimport\(/.test(code)) register();
    module._compile(code, file);
  };
}

const resolve = Module._resolveFilename;
Module._resolveFilename = function (specifier, ...rest) {
  for (const each of candidates(specifier)) {
    try {
      return resolve.call(this, each, ...rest);
    } catch {}
  }
  return resolve.call(this, specifier, ...rest);
};

// Compiles the main file, and returns whether it turned out to be an ES module.
function prepare(main, source) {
  let result = compile(main, source, "cjs");
  const isModule = result.error?.includes("Top-level await") || isModulePackage();
  if (isModule) result = compile(main, source, "esm");
  if (result.error) {
    process.stderr.write(result.error);
    process.exit(1);
  }
  if (isModule) runAsModule(main, result.code);
  else compiled.set(main, result);
  return isModule;
}

function isModulePackage() {
  return fs.existsSync("package.json") && /"type"\s*:\s*"module"/.test(fs.readFileSync("package.json"));
}

module.exports = { prepare };

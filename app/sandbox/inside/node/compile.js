// Turns one TypeScript file into JavaScript with the esbuild binary.
"use strict";
const { spawnSync } = require("child_process");
const fs = require("fs");
const path = require("path");
const { pathToFileURL } = require("url");
const vm = require("vm");

const ESBUILD = path.join(__dirname, "../../bin/esbuild");
const LOADERS = { ".tsx": "tsx", ".json": "json" };

// Whichever thread loads TypeScript has our frames below the program's.
const formatStack = Error.prepareStackTrace;
Error.prepareStackTrace = (error, frames) =>
  formatStack(error, frames.filter((frame) => !frame.getFileName()?.includes(__dirname)));

// Node quotes the line that threw, which would otherwise be one of ours.
const reject = vm.compileFunction("throw new SyntaxError(message)", ["message"], {
  filename: "esbuild",
});

// Returns {code}, or {error} with the compiler's message.
function compile(file, source, format) {
  const flags = [
    `--loader=${LOADERS[path.extname(file)] ?? "ts"}`,
    `--format=${format}`,
    `--sourcefile=${file}`,
    `--target=node${process.versions.node}`,
    ...["--platform=node", "--sourcemap=inline", "--keep-names", "--log-level=error"],
  ];
  if (format === "cjs") {
    const meta = { url: pathToFileURL(file).href, filename: file, dirname: path.dirname(file) };
    for (const [name, value] of Object.entries(meta)) {
      flags.push(`--define:import.meta.${name}=${JSON.stringify(value)}`);
    }
  }
  const options = {
    input: source,
    encoding: "utf8",
    maxBuffer: Infinity,
    env: { GOMAXPROCS: "1" },
  };
  const done = spawnSync(ESBUILD, [...flags, ...projectSettings()], options);
  if (done.error) throw done.error;
  return done.status === 0 ? { code: done.stdout } : { error: done.stderr };
}

function projectSettings() {
  if (!fs.existsSync("tsconfig.json")) return [];
  const compilerOptions = optionsIn(path.resolve("tsconfig.json"));
  return [`--tsconfig-raw=${JSON.stringify({ compilerOptions })}`];
}

// esbuild follows `extends` only when it bundles. The file may have comments, as JavaScript does.
function optionsIn(file) {
  const settings = vm.runInThisContext(`[${fs.readFileSync(file, "utf8")}\n][0] ?? {}`, file);
  const bases = [settings.extends ?? []].flat().map((name) => {
    const base = path.resolve(file, "..", /^[./]/.test(name) ? "" : "node_modules", name);
    const found = [base, `${base}.json`, `${base}/tsconfig.json`].find(isFile);
    return found && optionsIn(found);
  });
  return Object.assign({}, ...bases, settings.compilerOptions);
}

const isFile = (name) => fs.existsSync(name) && fs.statSync(name).isFile();

// The files that a relative specifier may stand for, the likeliest first.
function candidates(specifier) {
  if (!/^(\.|\/|file:)/.test(specifier)) return [];
  const typed = specifier.replace(/\.([cm]?)js$/, ".$1ts");
  const endings = [".ts", ".tsx", ".js", ".json", "/index.ts", "/index.tsx", "/index.js"];
  return [specifier, typed, ...endings.map((ending) => specifier + ending)];
}

module.exports = { compile, candidates, reject };

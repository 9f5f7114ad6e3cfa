// Turns one TypeScript file into JavaScript with the esbuild binary.
"use strict";
const { spawnSync } = require("child_process");
const fs = require("fs");
const path = require("path");
const { pathToFileURL } = require("url");

const ESBUILD = path.join(__dirname, "../../bin/esbuild");

// Returns {code}, or {error} with the compiler's message.
function compile(file, source, format) {
  const flags = [
    `--loader=${file.endsWith("x") ? "tsx" : "ts"}`,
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
  return [`--tsconfig-raw=${fs.readFileSync("tsconfig.json", "utf8")}`];
}

// The TypeScript files that a relative specifier may stand for.
function candidates(specifier) {
  if (!/^(\.|\/|file:)/.test(specifier)) return [];
  const typed = specifier.replace(/\.([cm]?)js$/, ".$1ts");
  return [typed, `${specifier}.ts`, `${specifier}.js`, `${specifier}/index.ts`];
}

module.exports = { compile, candidates };

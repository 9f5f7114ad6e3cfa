// Holds `node main.js` still, just before it opens main.js, until the program arrives.
// sandbox.py describes the job's format.
"use strict";
const fs = require("fs");
const path = require("path");

function read(size) {
  const data = Buffer.allocUnsafe(size);
  for (let at = 0; at < size; ) at += fs.readSync(0, data, at, size - at) || process.exit(1);
  return data;
}

function wait(main) {
  delete process.env.BOX_WAIT;
  process.chdir(path.dirname(main));
  // Our snapshot loses the name that this function has in stack traces.
  if (process.execArgv[0].startsWith("--snapshot-blob"))
    Object.defineProperty(require("module")._extensions[".js"], "name", { value: "Module._extensions..js" });
  const { prepare } = require("./modules.js");
  if (main.endsWith(".ts")) require("./typescript.js");
  else process.execArgv.length = 0;
  require("./warm.js");
  const file = fs.openSync(main, "w");
  const ours = Object.keys(require.cache);

  fs.writeSync(1, "R");
  const [size, archive] = read(40).toString().trim().split(/ +/).map(Number);
  const code = read(size);
  fs.writeSync(file, code);
  fs.closeSync(file);
  if (archive) {
    const unpack = [`${__dirname}/../unpack.sh`, String(archive)];
    require("child_process").execFileSync("sh", unpack, { stdio: "inherit" });
  }
  prepare(main, code.toString());
  for (const name of ours) delete require.cache[name];
}

// Worker threads and forked children get our flags too, but their program is already there.
if (process.env.BOX_WAIT) wait(process.argv[1]);
else if (fs.existsSync("/tmp/work/main.ts")) require("./typescript.js");

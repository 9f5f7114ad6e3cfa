// For a program that is already on disk, as in a workspace: `node --require preload.js FILE`.
"use strict";
const main = process.argv[1];
if (require("worker_threads").isMainThread && main) {
  require("./modules.js").prepare(main, require("fs").readFileSync(main, "utf8"));
}

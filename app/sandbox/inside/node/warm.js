// Does, while the sandbox is idle, what a program's first statement would otherwise pay for.
"use strict";
const { Console } = require("console");
const { Writable } = require("stream");

new Console(new Writable({ write: (_chunk, _encoding, done) => done() })).log("%s", 1, [{ a: 1 }]);
process.stdout.write("");
// The ticks that those writes queued would otherwise show in a module's stack traces.
process._tickCallback();

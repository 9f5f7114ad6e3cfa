// E2B's own clients, against the server that the E2B_ variables name.
import assert from "node:assert/strict";
import { Sandbox } from "@e2b/code-interpreter";
import { Sandbox as Plain } from "e2b";

const until = async (holds) => {
  while (!holds()) await new Promise((done) => setTimeout(done, 20));
};
const sandbox = await Sandbox.create({ envs: { WHOLE: "1" }, metadata: { by: "node" } });
const { commands, files, pty } = sandbox;

const changes = [];
await files.makeDir("in");
const watching = await files.watchDir("in", (event) => changes.push(event.name));
await files.write([{ path: "in/a", data: "text" }, { path: "in/b", data: new Uint8Array(9).buffer }]);
assert.deepEqual((await files.list("in")).map((it) => [it.name, it.size]), [["a", 4], ["b", 9]]);
await until(() => changes.includes("b"));
await watching.stop();

const cat = await commands.run("echo $WHOLE; cat in/a -", { background: true, stdin: true });
await commands.sendStdin(cat.pid, "!");
await commands.closeStdin(cat.pid);
assert.equal((await cat.wait()).stdout, "1\ntext!");
await assert.rejects(commands.run("exit 3"), { exitCode: 3 });
assert.ok(await (await commands.run("sleep 600", { background: true })).kill());

let screen = "";
const terminal = await pty.create({ cols: 91, rows: 24, onData: (it) => (screen += Buffer.from(it)) });
await pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
await terminal.wait();
assert.match(screen, /24 91/);

await sandbox.runCode("x = 41");
assert.equal((await sandbox.runCode("x + 1")).text, "42");
const context = await sandbox.createCodeContext({ language: "javascript" });
assert.equal((await sandbox.runCode("x", { context })).error.name, "ReferenceError");

await sandbox.setTimeout(600_000);
const { snapshotId } = await sandbox.createSnapshot();
assert.ok(await sandbox.pause());
const [listed] = await Plain.list({ query: { metadata: { by: "node" } } }).nextItems();
assert.equal(listed.state, "paused");
for (const each of [await Plain.connect(listed.sandboxId), await Plain.create(snapshotId)]) {
  assert.equal(await each.files.read("in/a"), "text");
  await each.kill();
  assert.equal(await each.isRunning(), false);
}
console.log("done");

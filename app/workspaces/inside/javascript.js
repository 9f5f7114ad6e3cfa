// Runs JavaScript cells as a browser's console does: names may be declared again, and await works.
"use strict";
const fs = require("fs");
const inspector = require("inspector");
const Module = require("module");
const util = require("util");
const { promiseHooks } = require("v8");
const vm = require("vm");
const { Worker } = require("worker_threads");

// A cell may assign to these names, as in `process = spawn("ls")`.
const { console, process, Buffer, Error, JSON, Object, String } = globalThis;

const LONGEST_TEXT = 20000;
const [cellPipe, reportPipe] = process.env.CELL_PIPES.split(",").map(Number);
delete process.env.CELL_PIPES;
delete process.env.NODE_OPTIONS;

// Node's streams keep state, and one that an interrupt cut short would never write again.
for (const stream of [process.stdout, process.stderr]) {
  stream._handle.setBlocking(true);
  stream.write = (data, encoding, done = encoding) => {
    const bytes = Buffer.from(data, typeof encoding === "string" ? encoding : undefined);
    for (let at = 0; at < bytes.length; ) {
      try {
        at += fs.writeSync(stream.fd, bytes, at);
      } catch (error) {
        if (error.code !== "EAGAIN") throw error; // A child process has made it non-blocking.
      }
    }
    if (typeof done === "function") done();
    return true;
  };
}

// In a thread of its own, because a cell that never yields can be stopped only from outside.
function readCells() {
  const { parentPort, workerData } = require("worker_threads");
  const session = new (require("inspector").Session)();
  session.connectToMainThread();
  let terminating;
  parentPort.on("message", () => clearTimeout(terminating));
  const input = new (require("net").Socket)({ fd: workerData, writable: false });
  // Not readline, which also ends a line at U+2028.
  let unread = "";
  input.setEncoding("utf8").on("data", (text) => {
    const lines = (unread + text).split("\n");
    unread = lines.pop();
    for (const line of lines) {
      parentPort.postMessage(line);
      clearTimeout(terminating);
      if (!line) terminating = setTimeout(() => session.post("Runtime.terminateExecution"), 300);
    }
  });
}

const IMPORT =
  /(?<![.\w$])import\s*(?=\()|(?<=^|;)[ \t]*import\b\s*(?:([\w$]+)\s*,?\s*)?(?:\*\s*as\s+([\w$]+)|(\{[^}]*\}))?\s*(?:from\s*)?(["'][^"'\n]+["'])(?:\s*with\s*(\{[^}]*\}))?/gm;

function parses(code) {
  try {
    return Boolean(new vm.Script(`async () => {${code.replace(/^#!/, "//")}\n}`));
  } catch {
    return false;
  }
}

// A cell is not a module, so `import` becomes a call of ours, and a statement a declaration.
function withoutImports(code) {
  // Only in a string or a comment may an @ stand in its place.
  const isText = (at) => parses(code.replace(IMPORT, (...it) => (it.at(-2) === at ? "@" : "_")));
  return code.replace(IMPORT, (whole, main, all, some, name, attributes, at) => {
    if (isText(at)) return whole;
    if (!name) return "__import";
    const load = `await __import(${name}, {with: ${attributes ?? "{}"}})`;
    const patterns = [main && `{default: ${main}}`, all, some?.replace(/\s+as\s+/g, ": ")];
    const declared = patterns.filter(Boolean).map((pattern) => `${pattern} = ${load}`);
    return declared.length ? `var ${declared.join(", ")};` : `${load};`;
  });
}

// A cell's declarations are global, so its `const URL` would be the URL of `fetch` and of every
// module. Once a cell declares one of Node's globals, cells use that name with a suffix.
const GLOBALS = new Set(Object.getOwnPropertyNames(globalThis).filter((it) => it !== "eval"));
const SUFFIX = "$inCell";
const WORD = /(?<![\p{ID_Continue}$#])[\w$]+(?![\p{ID_Continue}$])/gu;
const RENAMED = /\b(?:async\s+)?(?:class\s+|function\b[\s*]+)([\w$]+)\$inCell/g;
const shadowed = new Set();

const withoutSuffixes = (text) => String(text).replaceAll(SUFFIX, "");

function withOwnNames(code) {
  const words = new Set(code.match(WORD));
  const used = [...words].filter((word) => GLOBALS.has(word));
  if (!used.length || !parses(code)) return code;
  const declares = (names) => !parses(`${code}\n;let ${names}`);
  if (declares(used)) used.filter(declares).forEach((name) => shadowed.add(name));
  const renamed = code.replace(WORD, (word, at) => {
    if (!shadowed.has(word)) return word;
    const after = code.slice(at + word.length);
    const fits = (text) => parses(code.slice(0, at) + text + after);
    // A reserved word fits only where this is text, or the name of a property.
    if (fits("enum")) return word;
    const isShorthand = /^\s*[,}=]/.test(after) && fits(`"": ${word}`);
    return `${isShorthand ? `${word}: ` : ""}${word}${SUFFIX}`;
  });
  return withTrueNames(renamed);
}

// After each such function or class, adds a statement that takes the suffix off its `name`.
function withTrueNames(code) {
  for (const { index, 1: name } of [...code.matchAll(RENAMED)].reverse()) {
    let end = index;
    do end = code.indexOf("}", end) + 1;
    while (end && !parses(`(${code.slice(index, end)})`));
    const naming = `({}).constructor.defineProperty(${name}${SUFFIX}, "name", {value: "${name}"})`;
    const named = `${code.slice(0, end)}var {} = ${naming};${code.slice(end)}`;
    if (end && parses(named)) code = named;
  }
  return code;
}

function importFrom(folder) {
  const file = `${folder}/cell.js`;
  const inFolder = new Module(file);
  inFolder._compile("module.exports = (name, options) => import(name, options)", file);
  return { require: Module.createRequire(file), __import: inFolder.exports };
}

const session = new inspector.Session();
session.connect();
const post = util.promisify(session.post.bind(session));
const HANDED_OVER = "__handOver";
let count = 0;

// Node aborts if the garbage collector takes a cell's promise before it has settled.
const unsettled = new Set();

function interruption() {
  const error = Object.assign(new Error("The cell was interrupted."), { name: "Interrupted" });
  return Object.assign(error, { stack: `${error}` });
}

// A cell's own promise is the first that is made when it starts.
const postCell = util.promisify((options, done) => {
  let own;
  const stopWatching = promiseHooks.onInit((promise) => {
    unsettled.add((own = promise));
    stopWatching();
  });
  session.post("Runtime.evaluate", options, (error, answer) => {
    stopWatching();
    unsettled.delete(own);
    done(error && interruption(), answer); // The inspector fails only if the cell is terminated.
  });
});

// Resolves to the last expression's value, or rejects with what was thrown.
async function evaluate(code) {
  const objectGroup = `cell-${++count}`;
  const isObject = /^\s*\{.*\}\s*$/s.test(code) && parses(`(${code})`); // And not a block.
  const script = withOwnNames(withoutImports(isObject ? `(${code})` : code));
  const expression = `${script}\n//# sourceURL=${objectGroup}`;
  const options = { expression, objectGroup, replMode: true };
  const { result, exceptionDetails } = await postCell(options);
  // The inspector answers with a handle, not with the value.
  const { objectId, value, unserializableValue } = exceptionDetails?.exception ?? result;
  const global = await post("Runtime.evaluate", { expression: "this", objectGroup });
  let found;
  globalThis[HANDED_OVER] = (it) => void (found = it);
  await post("Runtime.callFunctionOn", {
    objectId: global.result.objectId,
    functionDeclaration: `function (it) { this.${HANDED_OVER}(it) }`,
    arguments: [{ objectId, value, unserializableValue }],
  });
  await post("Runtime.releaseObjectGroup", { objectGroup });
  if (exceptionDetails) throw found;
  return found;
}

function failure(thrown) {
  const isError = thrown instanceof Error;
  const lines = (isError ? String(thrown.stack) : `Uncaught ${util.inspect(thrown)}`).split("\n");
  const isOurs = (line) => /^\s+at .*(node:(internal|inspector|events)|new Promise|\/\.exec-)/.test(line);
  const traceback = withoutSuffixes(lines.filter((line) => !isOurs(line)).join("\n"));
  console.error(traceback);
  const short = (text) => withoutSuffixes(text).slice(0, LONGEST_TEXT).toWellFormed();
  const name = short(isError ? thrown.name : typeof thrown);
  const message = short(isError ? thrown.message : util.format(thrown));
  return { exit_code: 1, exception: { name, message, traceback: short(traceback) } };
}

const report = (facts) => fs.writeFileSync(reportPipe, `${JSON.stringify(facts)}\n`);
let running = null; // The cell that has not been reported yet.

function finish(facts) {
  running = null;
  report(facts);
}

function withoutTypes(input) {
  const keepImports = '--tsconfig-raw={"compilerOptions":{"verbatimModuleSyntax":true}}';
  const options = { input, encoding: "utf8", maxBuffer: Infinity };
  const done = require("child_process").spawnSync("esbuild", ["--loader=ts", keepImports], options);
  if (done.error || done.status) throw done.error ?? new SyntaxError(done.stderr.trim());
  return done.stdout;
}

async function run(cell) {
  running = cell;
  const before = cell.most_shown ? Object.keys(cell.env).map((it) => [it, process.env[it]]) : [];
  try {
    Object.assign(process.env, cell.env);
    if (cell.cwd) process.chdir(cell.cwd);
    Object.assign(globalThis, importFrom(process.cwd()));
    const value = await evaluate(cell.is_typed ? withoutTypes(cell.code) : cell.code);
    if (running !== cell) return;
    const text = value === undefined ? "" : util.inspect(value).toWellFormed();
    if (text && !cell.most_shown) console.log(text);
    else if (text) report({ shown: { "text/plain": text.slice(0, cell.most_shown / 8) }, is_result: true });
    finish({ exit_code: 0 });
  } catch (thrown) {
    if (running === cell) finish(failure(thrown));
  } finally {
    for (const [name, value] of before) value === undefined ? delete process.env[name] : (process.env[name] = value);
  }
}

// It does not rely on `run`, which may have been terminated with the cell.
function interrupt() {
  if (running) finish(failure(interruption()));
}

const reader = new Worker(`(${readCells})()`, { eval: true, execArgv: [], workerData: cellPipe });
reader.on("online", () => report({}));
reader.on("message", (line) => {
  if (line) return run(JSON.parse(line));
  reader.postMessage("heard");
  interrupt();
});
process.on("SIGINT", () => {});
// An error in a callback does not cost the session its variables.
process.on("uncaughtException", (error) => console.error(error));

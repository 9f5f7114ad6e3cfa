// Follows a JavaScript or TypeScript solution in its file, and does what python.py does.
// `evaluate` runs code in that file's scope.
(async (evaluate, name) => {
  const load = process.getBuiltinModule;
  const [fs, assert] = [load("fs"), load("assert")];
  const needs = load("module").createRequire(process.argv[1]);
  const input = fs.readFileSync("/dev/stdin");
  const end = input.indexOf("\n") + 1;
  const given = JSON.parse(input.subarray(0, end).toString());
  fs.readSync(0, Buffer.alloc(end));
  const defined = (word) => evaluate(`typeof ${word} === "undefined" ? undefined : ${word}`);
  globalThis.assert ??= assert;
  const set = (value) => Object.defineProperty(globalThis, "_", { value, writable: true });
  if (!("_" in globalThis))
    Object.defineProperty(globalThis, "_", { get: () => needs("lodash"), set, configurable: true });
  process.exitCode = 1; // If a promise never settles.

  let returned;
  if (given.test === undefined) {
    const Solution = defined("Solution");
    const owners = [Solution && new Solution(), Solution, { [name]: defined(name) }];
    const owner = [...owners, defined("module")?.exports].find(
      (it) => typeof it?.[name] === "function" && it[name] !== ({})[name],
    );
    if (!owner) throw new Error(`The solution has no function ${name}, and no Solution with that method.`);
    returned = await owner[name](...given.arguments);
  } else {
    console.assert = (holds, ...words) => assert.ok(holds, words.join(" ") || "console.assert failed");
    let test = given.test;
    const imports = /^\s*import\b(?!\()/m.test(test);
    if (imports || process.argv[1].endsWith(".ts"))
      test = needs("esbuild").transformSync(test, { loader: "ts", format: imports ? "cjs" : undefined }).code;
    // A test that only defines its checks would pass any solution.
    const bare = test.replace(/(["'])(?:\\.|(?!\1).)*\1|\/\/.*|\/\*[^]*?\*\//g, "");
    const checks = /^(?:(?:async )?function\s+|(?:const|let|var) (?=\w+ = (?:async )?(?:\(.*=>|\w+ =>|function)))(check|test\w*)\b/gm;
    for (const [, check] of bare.matchAll(checks))
      if (bare.split(new RegExp(`(?<!\\.)\\b${check}\\b`)).length === 2)
        test += `\n;await ${check}(${check === "check" ? name : ""});`;
    await evaluate(`(async () => {${test}\n})()`);
  }

  const plain = (_key, value) => {
    if (typeof value === "bigint") return `${given.mark}${value}${given.mark}`;
    if (typeof value === "number" && !Number.isFinite(value)) throw new Error(`${value} is not JSON.`);
    if (value instanceof Map) return Object.fromEntries(value);
    return value instanceof Set || ArrayBuffer.isView(value) ? [...value] : value;
  };
  const text = JSON.stringify(returned, plain) ?? "null";
  const value = text.replaceAll(`"${given.mark}`, "").replaceAll(`${given.mark}"`, "");
  process.exitCode = 0;
  process.stdout.write(`${given.mark}${value}\n`);
})

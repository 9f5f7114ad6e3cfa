// Teaches Node's ES module loader to find and read TypeScript.
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { candidates, compile } from "./compile.js";

let compiled;

export function initialize(data) {
  compiled = data;
}

export async function resolve(specifier, context, next) {
  let missing;
  for (const each of [specifier, ...candidates(specifier)]) {
    try {
      return await next(each, context);
    } catch (error) {
      missing ??= error;
    }
  }
  throw missing;
}

export function load(url, context, next) {
  if (!/^file:.*\.[cm]?tsx?$/.test(url)) return next(url, context);
  const file = fileURLToPath(url);
  const { code, error } = compiled[url]
    ? { code: compiled[url] }
    : compile(file, fs.readFileSync(file), "esm");
  if (error) throw new SyntaxError(error);
  return { format: "module", source: code, shortCircuit: true };
}

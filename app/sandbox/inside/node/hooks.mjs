// Teaches Node's ES module loader to find and read TypeScript.
import fs from "node:fs";
import { fileURLToPath } from "node:url";
import { candidates, compile, reject } from "./compile.js";

let sources;

export function initialize(data) {
  sources = data;
}

export async function resolve(specifier, context, next) {
  for (const each of candidates(specifier)) {
    try {
      return await next(each, context);
    } catch {}
  }
  return next(specifier, context);
}

export function load(url, context, next) {
  if (url in sources) return { format: "module", source: sources[url], shortCircuit: true };
  const isOurs = /^file:.*\.([cm]?tsx?|json)$/.test(url) && !context.importAttributes?.type;
  if (!isOurs) return next(url, context);
  const file = fileURLToPath(url);
  const { code, error } = compile(file, fs.readFileSync(file), "esm");
  if (error) reject(error);
  return { format: "module", source: code, shortCircuit: true };
}

// What the file browser changes, it changes through /fs.

const MIB = 1 << 20;
const NO_ANSWER = "The server does not answer.";
const KEPT = "skipped, since it is there already";
const MOST_NAMED = 5;
const byId = (id) => document.getElementById(id);
const chosen = byId("chosen");
const below = (path) => `${chosen.dataset.folder}/${path.split("/").map(encodeURIComponent).join("/")}`;

function tell(text, mood) {
  Object.assign(byId("notice"), { textContent: text, className: mood });
  byId("activity").hidden = false;
}

/** Resolves to the reason for a failure, or to nothing. Unlike fetch, this reports progress. */
function send(method, url, { body, headers = {}, onprogress } = {}) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "json";
    for (const header of Object.entries(headers)) request.setRequestHeader(...header);
    request.upload.onprogress = onprogress;
    request.onloadend = () => {
      if (request.status === 412) resolve(KEPT);
      else resolve(request.status >= 200 && request.status < 300 ? undefined : (request.response?.message ?? NO_ANSWER));
    };
    request.send(body);
  });
}

/** A reload would end the uploads, and take their outcomes away. */
async function refreshListing() {
  const html = await fetch(location.href).then((reply) => reply.text()).catch(() => "");
  const content = new DOMParser().parseFromString(html, "text/html").getElementById("content");
  if (content) byId("content").replaceWith(content);
}

async function change(method, url, done) {
  const failure = await send(method, url);
  await refreshListing();
  tell(failure ?? done, failure ? "bad" : "good");
}

// Uploads go one at a time. Each is {path, file}, and an empty folder has no file.
const waiting = [];
const counts = { uploaded: 0, skipped: 0, failed: 0 };
const weight = ({ file }) => (file?.size ?? 0) + 1;
let allBytes = 0;
let sentBytes = 0;

async function uploadOne({ path, file, replaces, show }) {
  if (!file) return send("POST", `${below(path)}?mkdir=1`);
  const { disk } = chosen.dataset;
  if (file.size > disk) return `It has ${(file.size / MIB).toFixed(1)} MiB, and the whole disk has ${disk / MIB} MiB.`;
  const onprogress = ({ loaded, total }) => {
    show(`${Math.floor((100 * loaded) / total)}%`, "busy");
    Object.assign(byId("progress"), { max: allBytes, value: sentBytes + loaded });
  };
  return send("PUT", below(path), { body: file, headers: replaces ? {} : { "If-None-Match": "*" }, onprogress });
}

async function uploadWaiting() {
  byId("progress").hidden = false;
  for (; waiting.length; waiting.shift()) {
    const [upload] = waiting;
    tell(`Uploading, ${waiting.length} to go…`, "busy");
    const failure = await uploadOne(upload);
    const [outcome, mood] = failure === KEPT ? ["skipped", "muted"] : failure ? ["failed", "bad"] : ["uploaded", "good"];
    upload.show(failure ?? outcome, mood);
    counts[outcome] += 1;
    sentBytes += weight(upload);
  }
  allBytes = sentBytes = 0;
  byId("progress").hidden = true;
  summarize();
  await refreshListing();
}

function summarize() {
  const parts = Object.entries(counts).filter(([, count]) => count).map(([what, count]) => `${count} ${what}`);
  tell(`${parts.join(", ")}.`, counts.failed ? "bad" : "good");
}

async function entriesIn(path) {
  const found = [];
  for (let offset = 0; offset !== undefined; ) {
    const page = await fetch(`${below(path)}?offset=${offset}`).then((reply) => reply.json()).catch(() => ({}));
    for (const entry of page.entries ?? []) found.push(entry);
    offset = page.nextOffset;
  }
  return found;
}

/** One question for all. After a no, what is new is still uploaded. */
async function upload(uploads) {
  const top = ({ path }) => path.split("/")[0];
  const taken = new Set([...waiting.map(top), ...(await entriesIn("")).map(({ name }) => name)]);
  const again = [...new Set(uploads.map(top))].filter((name) => taken.has(name));
  const named = again.slice(0, MOST_NAMED).join(", ") + (again.length > MOST_NAMED ? ` and ${again.length - MOST_NAMED} more` : "");
  const replaces = again.length && confirm(`Here already: ${named}. Replace the files that have the same names? Cancel keeps them, and uploads the rest.`);
  const wasIdle = !waiting.length;
  for (const each of uploads) {
    const row = byId("outcomes").appendChild(document.createElement("li"));
    const show = (text, mood) => Object.assign(row, { textContent: `${each.path}: ${text}`, className: mood });
    show("waiting", "muted");
    waiting.push({ ...each, replaces: replaces && taken.has(top(each)), show });
    allBytes += weight(each);
  }
  if (wasIdle && uploads.length) uploadWaiting();
}

/** The uploads for a dropped file or folder. */
async function walk(entry) {
  const path = entry.fullPath.slice(1);
  if (entry.isFile) return [{ path, file: await new Promise((...settle) => entry.file(...settle)) }];
  const [reader, inside] = [entry.createReader(), []];
  for (let batch; (batch = await new Promise((...settle) => reader.readEntries(...settle))).length; ) inside.push(...batch);
  return inside.length ? (await Promise.all(inside.map(walk))).flat() : [{ path }];
}

const asUpload = (file) => ({ path: file.webkitRelativePath || file.name, file });

document.onclick = ({ target, detail }) => {
  const { deletes, question } = target.dataset;
  if (deletes && detail < 2 && confirm(question)) change("DELETE", deletes, "Deleted.");
};

byId("dismiss").onclick = () => {
  byId("activity").hidden = true;
  if (waiting.length) return;
  byId("outcomes").replaceChildren();
  for (const what in counts) counts[what] = 0;
};

if (chosen) {
  for (const [button, input] of [[byId("upload"), chosen], [byId("import"), byId("chosen-folder")]]) {
    button.onclick = () => input.click();
    input.onchange = () => {
      byId("picker-note").hidden = input === chosen;
      if (!input.files.length) tell("Nothing was uploaded.", "muted");
      upload([...input.files].map(asUpload));
      input.value = ""; // So that the same file can be chosen again.
    };
  }
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    const dropped = [...event.dataTransfer.items].filter((item) => item.kind === "file").map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry ? walk(entry) : asUpload(item.getAsFile());
    });
    Promise.all(dropped).then((found) => upload(found.flat()), (error) => tell(`Nothing was uploaded: ${error.message}`, "bad"));
  };
  addEventListener("beforeunload", (event) => waiting.length && event.preventDefault());
  byId("new-folder").onclick = async ({ detail }) => {
    const name = detail < 2 && prompt("Name of the new folder")?.trim().replace(/\/+$/, "");
    if (!name) return;
    if (name.split("/").some((part) => part === "." || part === "..")) tell(`${name} cannot be a folder's name.`, "bad");
    else if ((await entriesIn(name.split("/").slice(0, -1).join("/"))).some((it) => it.type === "directory" && it.name === name.split("/").at(-1)))
      tell(`${name} is there already.`, "bad");
    else change("POST", `${below(name)}?mkdir=1`, `Made ${name}.`);
  };
}

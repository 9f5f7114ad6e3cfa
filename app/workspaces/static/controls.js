// The first page's shells, jobs and snapshots, and what acts on the whole workspace.

import { acting, ask, base, byId, card, keepListed } from "./actions.js";
import { refresh as refreshStatus } from "./status.js";
import { screen } from "./wording.js";

const ENDS_ALL = "Every shell, job and session ends, with whatever it has not saved.";
const RENEW = "tollbox workspaces url --new";
const OUTPUT_MS = 3000;
let watched, nextLook;
const when = (time) => new Date(time).toLocaleString();

/** `section` shows what came of it. */
async function change(section, method, route, done, options) {
  const said = byId(`${section}-done`);
  said.textContent = "Working…";
  const answer = await ask(method, route, byId(`${section}-error`), options);
  said.textContent = answer ? done : "";
  await Promise.all([refreshRunning(), refreshSnapshots(), refreshStatus()]);
  return answer;
}

async function readRunning() {
  const [one, other] = await Promise.all([ask("GET", "exec/shells"), ask("GET", "exec/jobs")]);
  return one && other && [...one.shells, ...other.jobs.map(({ outputSize, ...job }) => job)];
}

async function showOutput() {
  const [box, jobId] = [byId("job-output"), watched];
  const job = await ask("GET", `exec/jobs/${jobId}`);
  if (jobId !== watched) return;
  box.hidden = !job;
  if (!job) return;
  const text = job.output.trimEnd().split("\n").slice(-100).map(screen).join("\n") || "It has printed nothing.";
  box.firstElementChild.textContent = `The last 100 lines of ${job.command.slice(0, 60)}`;
  if (box.lastElementChild.textContent !== text) box.lastElementChild.textContent = text;
  clearTimeout(nextLook);
  if (job.status === "running") nextLook = setTimeout(showOutput, OUTPUT_MS);
}

function drawRunning({ name, program, viewers, jobId, command, status, startedAt }) {
  if (name) {
    return card("Shell", `${program || "at its prompt"}${viewers ? ", open in a tab" : ""}`, {
      Open: () => location.assign(`${base}/shell?resume=${encodeURIComponent(name)}`),
      End: () => confirm("End this shell, with whatever it has not saved?") && change("running", "DELETE", `exec/shells/${name}`, "The shell has ended."),
    });
  }
  function Output() {
    watched = jobId;
    return showOutput();
  }
  const Kill = () => confirm(`Kill ${command}?`) && change("running", "DELETE", `exec/jobs/${jobId}`, "The job was killed.");
  return card(command, `${status}, started ${when(startedAt)}`, status === "running" ? { Output, Kill } : { Output });
}

function drawSnapshot({ snapshotId, name, createdAt, size }) {
  const [route, title] = [`snapshots/${snapshotId}`, name || when(createdAt)];
  const item = card(title, `${name && `${when(createdAt)}, `}${Math.max(0.1, size / 2 ** 20).toFixed(1)} MiB`, {
    Restore: () =>
      confirm(`Replace all files with those of ${title}? Later changes are lost. ${ENDS_ALL}`) &&
      change("snapshot", "POST", `${route}/restore`, `The files are those of ${title}. All programs have ended.`),
    Delete: () => confirm(`Delete the snapshot ${title} for good?`) && change("snapshot", "DELETE", route, "Deleted."),
  });
  item.append(Object.assign(document.createElement("code"), { textContent: snapshotId, className: "small" }));
  return item;
}

const refreshRunning = keepListed(byId("running-list"), readRunning, drawRunning);
const refreshSnapshots = keepListed(byId("snapshot-list"), async () => (await ask("GET", "snapshots"))?.snapshots, drawSnapshot);

byId("new-snapshot").onsubmit = acting(async ({ target: form }) => {
  if (await change("snapshot", "POST", "snapshots", "Saved.", { fields: { name: form.elements.name.value.trim() } })) form.reset();
});

byId("installs").onclick = acting(async ({ target }) => {
  const installs = target.dataset.allowed !== "True";
  if (await change("whole", "PUT", "installs", "", { fields: { installs } })) location.reload();
});

byId("restart").onclick = acting(
  () => confirm(`Restart the workspace? ${ENDS_ALL} Its files stay.`) && change("whole", "POST", "restart", "It has stopped, and starts at its next use."),
);

if (base) {
  byId("new-url").onclick = acting(async () => {
    if (!confirm(`Replace the URL? This one, the previews and the snapshots' ids stop working. ${ENDS_ALL}`)) return;
    const answer = await ask("POST", "status/url", byId("whole-error"));
    if (answer) location.replace(`${new URL(answer.url).pathname}#new-url`);
    else byId("whole-error").append(` If this URL has stopped working, the key or wallet that bought the workspace gets another: ${RENEW}`);
  });
  if (location.hash === "#new-url") {
    byId("whole-done").textContent = `Save the new URL, and give it to your programs: ${location.origin}${base}`;
    history.replaceState(null, "", base);
  }

  byId("remove").onclick = acting(async () => {
    if (!confirm("Remove the workspace for good, with its files and snapshots? Time that is left is not refunded.")) return;
    if (await ask("DELETE", "", byId("whole-error"), { headers: { "X-Confirm": "remove" } })) location.reload();
  });
}

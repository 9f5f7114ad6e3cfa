// On every page: the workspace's state, and its running time.

import "./copy.js";

const REFRESH_MS = 5000;
const LOW_SECONDS = 300;
const { base } = document.body.dataset;
const [health, timeLeft, warning] = ["health", "time-left", "warning"].map((id) => document.getElementById(id));

let wasSpent = document.querySelector("[data-code=time_spent]") !== null;

/** The badge's text and mood, and a warning if there is one. */
function assess({ code, message, state, secondsLeft, stopReason, stopMessage = "", removedAt }) {
  if (code === "not_found") return ["removed", "bad", "This workspace was removed with its files, or has a new URL."];
  if (!state) return ["unreachable", "bad", message ?? "The server does not answer."];
  if (stopReason === "disk_missing") return ["disk missing", "bad", stopMessage];
  if (secondsLeft === 0) {
    const until = new Date(removedAt).toLocaleString();
    return ["out of time", "bad", `The running time is spent. Add time to go on; you can read your files until ${until}.`];
  }
  const low = secondsLeft < LOW_SECONDS ? "Little time is left. When it is spent, every program here is stopped." : "";
  return [`healthy, ${state}`, low ? "busy" : "good", `${stopMessage} ${low}`.trim()];
}

export async function refresh() {
  if (!base && !health) return;
  const report = await fetch(`${base}/${base ? "status" : "health"}`).then((reply) => reply.json()).catch(() => ({}));
  const [label, mood, text] = assess(report);
  if (health) Object.assign(health, { textContent: label, className: `badge ${mood}` });
  if (!base) return;
  if (warning.textContent !== text) warning.textContent = text; // Or a screen reader would repeat it.
  Object.assign(warning, { hidden: !text, className: `small ${mood === "bad" ? "bad" : "busy"}` });
  document.getElementById("time").hidden = label === "removed";
  if (!report.state) return;
  if (wasSpent && report.secondsLeft > 0) {
    if (document.querySelector("[data-code]")) location.reload();
    dispatchEvent(new Event("time-added"));
  }
  wasSpent = report.secondsLeft === 0;
  const seconds = Math.ceil(report.secondsLeft);
  timeLeft.textContent = `${seconds < 60 ? `${seconds} s` : `${Math.round(seconds / 60)} min`} of running time left`;
}

(async function poll() {
  await refresh();
  setTimeout(poll, REFRESH_MS);
})();

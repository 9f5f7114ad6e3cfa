// The landing page's examples and its health.

import { duration, setBadge } from "./wording.js";

const REFRESH_MS = 5000;
const byId = (id) => document.getElementById(id);
const tabs = document.querySelectorAll("[data-shows]");

for (const tab of tabs) {
  tab.onclick = () => {
    for (const each of tabs) {
      each.setAttribute("aria-pressed", each === tab);
      byId(each.dataset.shows).hidden = each !== tab;
    }
    byId("copy").textContent = "Copy";
  };
}

byId("copy").onclick = async () => {
  const snippet = document.querySelector(".snippets pre:not([hidden])");
  try {
    await navigator.clipboard.writeText(snippet.textContent);
    byId("copy").textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(snippet); // There is no clipboard without HTTPS.
  }
};

function show({ status, reason, recent, capacity }) {
  setBadge(byId("status"), status, status === "ok" ? "good" : "bad");
  Object.assign(byId("reason"), { textContent: reason ?? "", hidden: !reason });
  const share = `${Math.floor(recent.successRate * 1000) / 10}%`;
  byId("median").textContent = recent.medianMs === null ? "–" : duration(recent.medianMs);
  byId("served").textContent = recent.calls ? share : "–";
  byId("free").textContent = `${capacity.free} of ${capacity.slots}`;
  byId("queued").textContent = capacity.queued;
}

async function refresh() {
  try {
    const signal = AbortSignal.timeout(2 * REFRESH_MS);
    if (!document.hidden) show(await (await fetch("/health.json", { signal })).json());
  } catch {
    setBadge(byId("status"), "unreachable", "bad");
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();

// The landing page's examples and its health.

import "./copy.js";
import { duration, setBadge } from "./wording.js";

const REFRESH_MS = 5000;
const byId = (id) => document.getElementById(id);

for (const box of document.querySelectorAll(".snippets")) {
  const tabs = box.querySelectorAll("[data-shows]");
  const copy = box.querySelector(".copy");
  for (const tab of tabs) {
    tab.onclick = () => {
      for (const each of tabs) {
        each.setAttribute("aria-pressed", each === tab);
        byId(each.dataset.shows).parentElement.hidden = each !== tab;
      }
      copy.textContent = "Copy";
    };
  }
}

function show({ status, reason, recent, capacity }) {
  setBadge(byId("status"), status, status === "ok" ? "good" : "bad");
  Object.assign(byId("reason"), { textContent: reason ?? "", hidden: !reason });
  const share = `${Math.floor(recent.successRate * 1000) / 10}%`;
  byId("median").textContent = recent.medianMs === null ? "–" : duration(recent.medianMs);
  byId("served").textContent = recent.calls && !reason ? share : "–";
  byId("free").textContent = `${capacity.free} of ${capacity.slots}`;
  byId("queued").textContent = capacity.queued;
}

async function refresh() {
  try {
    const signal = AbortSignal.timeout(2 * REFRESH_MS);
    if (!document.hidden) show(await (await fetch("/health.json", { signal })).json());
  } catch {
    setBadge(byId("status"), "unreachable", "bad");
    Object.assign(byId("reason"), { textContent: "The server does not answer just now. Try again in a few minutes.", hidden: false });
    for (const figure of document.querySelectorAll(".figures dd")) figure.textContent = "–";
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();

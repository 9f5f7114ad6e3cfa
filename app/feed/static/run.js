// Keeps the page of a running program current, but never moves text that someone may be reading.

const REFRESH_MS = 3000;
const printed = (main) => main.querySelector(".output")?.textContent.trimEnd() ?? "";

async function refresh() {
  const reply = await fetch(location.href).catch(() => undefined);
  if (reply?.status === 404) return location.reload();
  const fresh = new DOMParser().parseFromString(reply?.ok ? await reply.text() : "", "text/html").querySelector("main");
  const shown = document.querySelector("main");
  const isAtEnd = shown.querySelector(".run").getBoundingClientRect().bottom <= innerHeight + 1;
  if (fresh && getSelection().isCollapsed && (isAtEnd || printed(fresh).startsWith(printed(shown)))) {
    const top = (main) => main.querySelector(".run").getBoundingClientRect().top;
    const before = top(shown);
    for (const code of fresh.querySelectorAll("details")) code.open = shown.querySelector("details")?.open;
    shown.replaceWith(fresh);
    if (scrollY && isAtEnd) fresh.scrollIntoView(false);
    else if (scrollY) scrollBy(0, top(fresh) - before);
    if (!fresh.querySelector(".badge.busy")) return;
  }
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);

// Keeps the page of a running program current, but never moves text that someone may be reading.

const REFRESH_MS = 3000;

async function refresh() {
  const reply = await fetch(location.href).catch(() => undefined);
  if (reply?.status === 404) return location.reload();
  const fresh = new DOMParser().parseFromString(reply?.ok ? await reply.text() : "", "text/html").querySelector("main");
  const shown = document.querySelector("main");
  const isAtEnd = shown.querySelector(".run").getBoundingClientRect().bottom <= innerHeight + 1;
  if (fresh && isAtEnd && getSelection().isCollapsed) {
    shown.replaceWith(fresh);
    if (scrollY) fresh.scrollIntoView(false);
    if (!fresh.querySelector(".badge.busy")) return;
  } else if (fresh) shown.querySelector(".badge").replaceWith(fresh.querySelector(".badge"));
  setTimeout(refresh, REFRESH_MS);
}

setTimeout(refresh, REFRESH_MS);

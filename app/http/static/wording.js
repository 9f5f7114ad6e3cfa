// Values as a person reads them.

export function duration(milliseconds) {
  if (milliseconds >= 1000) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`;
}

// What a terminal would leave showing: no colour codes, and a progress bar's last state.
export function screen(line) {
  return line.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "").split("\r").findLast(Boolean) ?? "";
}

export function setBadge(badge, text, tone) {
  badge.textContent = text;
  for (const each of ["good", "bad", "busy"]) badge.classList.toggle(each, each === tone);
}

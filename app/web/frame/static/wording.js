// Values as a person reads them.

export function duration(milliseconds) {
  if (milliseconds >= 1000) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${milliseconds.toFixed(milliseconds < 10 ? 1 : 0)} ms`;
}

const UNSEEN =
  /\x1b\[[0-?]*[ -/]*[@-~]?|\x1b[\]PX^_][^\x07\x1b\n]*|\x1b[ -/]*[0-~]|[\x00-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f]/g;

// What a terminal would leave showing, by the rules of `screen` in filters.py.
export function screen(line) {
  const states = line.replace(/\x1b\[[01]?G/g, "\r").replace(UNSEEN, "").split("\r");
  const shown = [];
  let cursor = 0;
  for (const character of states.findLast((state) => /[^\x08]/.test(state)) ?? "") {
    if (character === "\b") cursor = Math.max(0, cursor - 1);
    else shown[cursor++] = character;
  }
  return shown.join("");
}

export function setBadge(badge, text, tone) {
  badge.textContent = text;
  for (const each of ["good", "bad", "busy"]) badge.classList.toggle(each, each === tone);
}

// What the first page's lists and buttons share.

export const { base } = document.body.dataset;
export const byId = (id) => document.getElementById(id);
const REFRESH_MS = 5000;
let isActing = false;

/** Resolves to the answer, or to nothing once `problem` shows why there is none. */
export async function ask(method, route, problem, { fields, headers } = {}) {
  try {
    const reply = await fetch(`${base}/${route}`, { method, headers, body: JSON.stringify(fields) });
    const answer = await reply.json();
    if (problem) Object.assign(problem, { textContent: answer.message, hidden: reply.ok });
    return reply.ok ? answer : undefined;
  } catch {
    if (problem) Object.assign(problem, { textContent: "The server does not answer.", hidden: false });
  }
}

/** One at a time, so that a double click or a second Enter does nothing more. */
export function acting(action) {
  return async (event) => {
    event.preventDefault();
    if (isActing || event.detail > 1) return;
    isActing = true;
    document.body.ariaBusy = true;
    try {
      await action(event);
    } finally {
      document.body.ariaBusy = isActing = false;
    }
  };
}

/** Returns a function that reads the list again. It is drawn only if it has changed, and never
 * under a button that is held down, which would lose that click. */
export function keepListed(list, read, draw) {
  let [shown, asked] = ["", 0];
  async function refresh() {
    const [turn, items] = [++asked, await read()];
    if (!items || turn !== asked || JSON.stringify(items) === shown || list.matches(":active")) return;
    shown = JSON.stringify(items);
    list.replaceChildren(...items.map(draw));
  }
  setInterval(() => document.hidden || refresh(), REFRESH_MS);
  addEventListener("focus", refresh);
  refresh();
  return refresh;
}

/** A row of a list. `buttons` has an action for each label. */
export function card(title, detail, buttons) {
  const item = byId("card").content.firstElementChild.cloneNode(true);
  item.querySelector("strong").textContent = title;
  item.querySelector(".muted").textContent = detail;
  for (const [textContent, action] of Object.entries(buttons)) {
    const button = Object.assign(document.createElement("button"), { textContent, onclick: acting(action) });
    item.querySelector(".push").append(button);
  }
  return item;
}

// Watches the WebSocket, and keeps a terminal for each run.

import { stayConnected } from "./connection.js";
import { Terminal } from "./terminal.js";
import { setBadge } from "./wording.js";

const MOST_TERMINALS = 12;
const CATCH_UP_MS = 2000;

const byId = (id) => document.getElementById(id);
const agent = new URLSearchParams(location.search).get("agent");
const channel = agent ? `agent:${agent}` : "live";
const terminals = new Map();
let send, catchingUp, resubscribing;

const inOrder = () => [...byId("terminals").children].map((each) => terminals.get(each.id));
const running = () => inOrder().filter((each) => each.isRunning);
const finished = () => inOrder().filter((each) => !each.isRunning);

// Running ones stay on top, oldest first. Below them are the finished ones, newest first.
function place(terminal) {
  if (terminals.get(terminal.id) !== terminal) return; // It was deleted while its logs were read.
  const below = finished().find((each) => each !== terminal);
  terminal.keepingPlace(() => byId("terminals").insertBefore(terminal.element, below?.element ?? null));
  byId("quiet").hidden = true;
}

function add(start) {
  const terminal = new Terminal(start, place);
  terminals.set(terminal.id, terminal);
  place(terminal);
  return terminal;
}

function remove(terminal) {
  terminal.element.remove();
  terminals.delete(terminal.id);
  byId("quiet").hidden = terminals.size > 0;
}

// Finished runs make room for a new one. Running ones never do, however many there are.
function start(event) {
  add(event);
  for (const oldest of finished().reverse()) {
    if (terminals.size > MOST_TERMINALS) remove(oldest);
  }
}

// One at a time and from the bottom, so that finished runs keep their order.
async function catchUp() {
  clearTimeout(catchingUp);
  for (const terminal of inOrder().reverse()) {
    try {
      if (!(await terminal.catchUp())) remove(terminal);
    } catch {
      clearTimeout(catchingUp);
      catchingUp = setTimeout(catchUp, CATCH_UP_MS);
    }
  }
}

// We fell behind, and a run's start may be among what was dropped. A new subscription repeats it.
function resubscribeSoon() {
  resubscribing ??= setTimeout(() => {
    resubscribing = undefined;
    for (const type of ["unsubscribe", "subscribe"]) send({ type, channel });
  }, CATCH_UP_MS);
}

const handlers = {
  subscribed() {
    setBadge(byId("connection"), "connected", "good");
    byId("nothing").textContent = "Nothing is running right now";
    catchUp();
  },
  error: ({ message }) => setBadge(byId("connection"), message, "bad"),
  execution_start: (event, terminal) => (terminal ? terminal.setHeard(true) : start(event)),
  execution_line: (event, terminal) => terminal?.line(event),
  execution_progress: (event, terminal) => terminal?.progress(event),
  execution_complete: (event, terminal) => terminal?.finish(event),
  execution_deleted: (_, terminal) => terminal && remove(terminal),
  missed: (event, terminal) => (event.executionId ? terminal?.missed(event.count) : resubscribeSoon()),
};

// The tab remembers which runs it showed, for whoever opens a run and comes back.
function withStorage(use) {
  try {
    use(sessionStorage, `terminals of ${channel}`);
  } catch (error) {
    if (!(error instanceof DOMException)) throw error; // Storage may be full, or switched off.
  }
}

addEventListener("pagehide", () => {
  withStorage((storage, name) => storage.setItem(name, JSON.stringify(inOrder())));
});
withStorage((storage, name) => {
  for (const { start } of JSON.parse(storage.getItem(name)) ?? []) add(start).setHeard(false);
});

stayConnected({
  onOpen(sender) {
    send = sender;
    send({ type: "subscribe", channel });
  },
  onMessage: ({ type, data }) => handlers[type]?.(data, terminals.get(data.executionId)),
  onLost() {
    setBadge(byId("connection"), "reconnecting", "busy");
    byId("nothing").textContent = "Not connected, so runs cannot be seen just now";
    for (const terminal of running()) terminal.setHeard(false);
  },
});

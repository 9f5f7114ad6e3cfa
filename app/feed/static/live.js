// Watches the WebSocket, and keeps a terminal for each run.

import { Terminal } from "./terminal.js";
import { setBadge } from "./wording.js";

const MOST_TERMINALS = 12;
const LONGEST_PAUSE_MS = 10_000;
const CATCH_UP_MS = 2000;

const byId = (id) => document.getElementById(id);
const agent = new URLSearchParams(location.search).get("agent");
const terminals = new Map();
let catchingUp;

// A new run takes the place of the oldest that has finished, and never of one still running.
function terminalFor(event) {
  if (terminals.has(event.executionId)) return terminals.get(event.executionId);
  if (terminals.size >= MOST_TERMINALS) {
    const finished = [...terminals.values()].find((each) => !each.isRunning);
    byId("crowd").hidden = Boolean(finished);
    if (!finished) return undefined;
    finished.element.remove();
    terminals.delete(finished.id);
  }
  const terminal = new Terminal(event);
  terminals.set(terminal.id, terminal);
  byId("terminals").prepend(terminal.element);
  byId("quiet").hidden = true;
  return terminal;
}

function catchUpSoon() {
  catchingUp ??= setTimeout(async () => {
    catchingUp = undefined;
    const running = [...terminals.values()].filter((each) => each.isRunning);
    await Promise.allSettled(running.map((each) => each.catchUp()));
  }, CATCH_UP_MS);
}

const handlers = {
  subscribed() {
    setBadge(byId("connection"), "connected", "good");
    if (terminals.size) catchUpSoon();
  },
  error: ({ message }) => setBadge(byId("connection"), message, "bad"),
  execution_start: terminalFor,
  execution_line: (event) => terminalFor(event)?.line(event),
  execution_complete(event) {
    terminals.get(event.executionId)?.finish(event);
    byId("crowd").hidden = true;
  },
  missed(event) {
    if (event.executionId) terminals.get(event.executionId)?.missed(event.count);
    else handlers.subscribed(); // We fell behind, and anything may be among what was dropped.
  },
};

function connect(pause) {
  const socket = new WebSocket(location.origin.replace("http", "ws"));
  socket.onopen = () => {
    socket.send(JSON.stringify({ type: "subscribe", channel: agent ? `agent:${agent}` : "live" }));
  };
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    pause = 500;
    handlers[message.type]?.(message.data);
  };
  socket.onclose = () => {
    setBadge(byId("connection"), "reconnecting", "busy");
    // At random, so that a restarted server does not get every watcher at once.
    setTimeout(connect, pause * (0.5 + Math.random()), Math.min(2 * pause, LONGEST_PAUSE_MS));
  };
}

byId("everyone").hidden = !agent;
connect(500);

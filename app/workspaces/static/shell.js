// xterm.js on the WebSocket at this page's own path.

import { FitAddon } from "./addon-fit.js";
import { refresh } from "./status.js";
import { Terminal } from "./xterm.js";

// A page that opens this one under a click meant for itself must not get that click.
const ARMING_MS = 700;
const MOST_SHELLS = 8;
const PASTE_BYTES = 1 << 20;
const TOUCH_KEYS = { Esc: "\x1b", Tab: "\t", "^C": "\x03", "↑": "\x1b[A", "↓": "\x1b[B" };

const byId = (id) => document.getElementById(id);
const look = getComputedStyle(document.documentElement);
const terminal = new Terminal({
  cursorBlink: true,
  fontFamily: look.getPropertyValue("--mono"),
  fontSize: innerWidth < 640 ? 12 : 14,
  scrollback: 5000,
  theme: {
    background: look.getPropertyValue("--screen"),
    foreground: look.getPropertyValue("--screen-text"),
  },
});
const fit = new FitAddon();
const size = () => ({ rows: Math.min(terminal.rows, 1000), cols: Math.min(terminal.cols, 1000) });
let socket, typedAhead, name;
let mayBeRunning = true;

// A tab remembers its shell's name. One that is left behind is there for the next new tab.
const KEY = `shell ${document.body.dataset.workspace}`;
const leftBehind = () => JSON.parse(localStorage.getItem(KEY) ?? "[]");

let chosen = new URLSearchParams(location.search).get("resume");

function chooseShell({ isNew }) {
  const known = isNew ? null : (chosen ?? sessionStorage.getItem(KEY) ?? leftBehind().at(-1));
  name = known ?? crypto.getRandomValues(new Uint32Array(2)).join("-");
  [chosen, mayBeRunning] = [null, true];
  sessionStorage.setItem(KEY, name);
  localStorage.setItem(KEY, JSON.stringify(leftBehind().filter((other) => other !== name)));
}

function leaveShell() {
  if (!mayBeRunning) return;
  localStorage.setItem(KEY, JSON.stringify([...leftBehind(), name].slice(-MOST_SHELLS)));
  socket.close();
}

/** False for the keys that the browser should take as paste and copy. A Mac has Cmd for those. */
function isForTerminal({ ctrlKey, altKey, key }) {
  if (!ctrlKey || altKey || navigator.platform.startsWith("Mac")) return true;
  return !(key.toLowerCase() === "v" || (key === "c" && terminal.hasSelection()));
}

function send(message) {
  if (socket.readyState === WebSocket.CONNECTING) typedAhead.push(message);
  if (socket.readyState === WebSocket.OPEN) socket.send(message);
}

function type(keys) {
  for (let at = 0; at < keys.length; at += PASTE_BYTES) send(keys.subarray(at, at + PASTE_BYTES));
}

function show(state, { hasEnded = false } = {}) {
  byId("state").textContent = state;
  byId("again").hidden = !hasEnded;
  byId("keys").hidden = hasEnded;
}

function connect(launch) {
  chooseShell({ isNew: Boolean(launch) });
  const query = new URLSearchParams({ launch, resume: name, ...size() });
  socket = new WebSocket(`${location.origin.replace("http", "ws")}${location.pathname}?${query}`);
  socket.binaryType = "arraybuffer";
  typedAhead = [];
  socket.onopen = () => {
    show("Connected");
    typedAhead.forEach(send);
  };
  socket.onmessage = ({ data }) => terminal.write(new Uint8Array(data));
  socket.onclose = ({ code, reason }) => {
    const isLost = !reason && code !== 1000;
    mayBeRunning = isLost;
    byId("again").textContent = isLost ? "Reconnect" : "New shell";
    show(reason || (isLost ? "The connection was lost" : "The shell has ended"), { hasEnded: true });
    refresh();
  };
  terminal.focus();
}

function start() {
  byId("question")?.remove();
  byId("window").hidden = false;
  // Reloading the page, or restoring its tab, must not run the command again.
  history.replaceState(null, "", location.pathname);
  terminal.loadAddon(fit);
  terminal.open(byId("screen"));
  fit.fit();
  connect(decodeURIComponent(byId("window").dataset.launch));
  addEventListener("pagehide", leaveShell);
  addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
  terminal.attachCustomKeyEventHandler(isForTerminal);
  byId("screen").addEventListener("copy", () => terminal.clearSelection()); // The next Ctrl+C interrupts.
  terminal.onData((text) => type(new TextEncoder().encode(text)));
  terminal.onBinary((text) => type(Uint8Array.from(text, (each) => each.charCodeAt(0))));
  terminal.onResize(() => send(JSON.stringify(size())));
  new ResizeObserver(() => fit.fit()).observe(byId("screen"));
}

for (const [label, keys] of Object.entries(TOUCH_KEYS)) {
  const button = Object.assign(document.createElement("button"), { textContent: label });
  button.onpointerdown = (event) => event.preventDefault(); // Keeps the keyboard open.
  button.onclick = () => terminal.input(keys);
  byId("keys").append(button);
}

byId("again").onclick = () => {
  if (socket.readyState !== WebSocket.CLOSED) return;
  terminal.reset();
  show("Connecting");
  connect("");
};

addEventListener("time-added", () => socket?.readyState === WebSocket.CLOSED && show("Time was added", { hasEnded: true }));

const run = byId("run");
if (run) {
  let arming;
  const arm = () => {
    run.disabled = true;
    clearTimeout(arming);
    arming = setTimeout(() => (run.disabled = false), ARMING_MS);
  };
  addEventListener("focus", arm);
  arm();
  run.onclick = start;
} else {
  start();
}

// xterm.js on the WebSocket at this page's own path.

import { FitAddon } from "./addon-fit.js";
import { Terminal } from "./xterm.js";

// A page that opens this one under a click meant for itself must not get that click.
const ARMING_MS = 700;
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
let socket, typedAhead;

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
  const query = new URLSearchParams({ launch, ...size() });
  socket = new WebSocket(`${location.origin.replace("http", "ws")}${location.pathname}?${query}`);
  socket.binaryType = "arraybuffer";
  typedAhead = [];
  socket.onopen = () => {
    show("Connected");
    typedAhead.forEach(send);
  };
  socket.onmessage = ({ data }) => terminal.write(new Uint8Array(data));
  socket.onclose = ({ code, reason }) =>
    show(reason || (code === 1000 ? "The shell has ended" : "The connection was lost"), { hasEnded: true });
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
  terminal.reset();
  show("Connecting");
  connect("");
};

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

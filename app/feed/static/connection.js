// A WebSocket to the server, which is replaced when it closes or falls silent.

const PING_MS = 5000;
const SILENCE_MS = 15_000;
const FIRST_PAUSE_MS = 500;
const LONGEST_PAUSE_MS = 10_000;

// `listener.onOpen` is given a function that sends a message.
export function stayConnected(listener, pause = FIRST_PAUSE_MS) {
  const socket = new WebSocket(location.origin.replace("http", "ws"));
  const send = (message) => {
    if (socket.readyState === WebSocket.OPEN) socket.send(JSON.stringify(message));
  };
  // Counted in pings, not by the clock, because a hidden tab's timers may run once a minute.
  let unanswered = 0;
  const pinging = setInterval(() => {
    if (++unanswered * PING_MS >= SILENCE_MS) replace();
    else send({ type: "ping" });
  }, PING_MS);

  function replace() {
    clearInterval(pinging);
    // A dead connection is slow to close, so nothing waits for that.
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
    listener.onLost();
    // At random, so that a restarted server does not get every watcher at once.
    const next = Math.min(2 * pause, LONGEST_PAUSE_MS);
    setTimeout(stayConnected, pause * (0.5 + Math.random()), listener, next);
  }

  socket.onopen = () => listener.onOpen(send);
  socket.onmessage = ({ data }) => {
    [unanswered, pause] = [0, FIRST_PAUSE_MS];
    listener.onMessage(JSON.parse(data));
  };
  socket.onclose = replace;
}

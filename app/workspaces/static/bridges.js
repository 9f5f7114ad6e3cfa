// The first page's list of bridges, and the buttons that change it.

const { base } = document.body.dataset;
const byId = (id) => document.getElementById(id);

function card({ path, target, previewUrl, keepPrefix }) {
  const item = byId("bridge").content.cloneNode(true);
  item.querySelector("strong").textContent = path;
  item.querySelector(".muted").textContent = `${target}${keepPrefix ? ", keeps the prefix" : ""}`;
  Object.assign(item.querySelector("a"), previewUrl ? { href: previewUrl, text: previewUrl } : { text: "Not shared", className: "small muted" });
  for (const button of item.querySelectorAll("button")) {
    const { method, route } = button.dataset;
    button.hidden = route === "previews" && (method === "POST") === Boolean(previewUrl);
    button.onclick = () => ask(method, `${route}${path}`);
  }
  return item;
}

/** Every one of these routes answers with the whole list. Returns whether it succeeded. */
async function ask(method, route, fields) {
  const { bridges, message } = await fetch(`${base}/${route}`, { method, body: JSON.stringify(fields) })
    .then((reply) => reply.json())
    .catch(() => ({ message: "The server does not answer." }));
  Object.assign(byId("bridge-error"), { textContent: message, hidden: Boolean(bridges) });
  if (bridges) byId("bridge-list").replaceChildren(...bridges.map(card));
  return Boolean(bridges);
}

byId("new-bridge").onsubmit = async (event) => {
  event.preventDefault();
  const { path, port, keepPrefix } = event.target.elements;
  const fields = { path: path.value, target: `127.0.0.1:${port.value}`, keepPrefix: keepPrefix.checked };
  if (await ask("POST", "bridges", fields)) event.target.reset();
};

addEventListener("focus", () => ask("GET", "bridges"));
ask("GET", "bridges");

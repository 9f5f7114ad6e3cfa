// The first page's list of bridges, and the buttons that change it.

import { acting, ask, byId, card, keepListed } from "./actions.js";

const read = async () => (await ask("GET", "bridges"))?.bridges;
const NO_ROOT = "This link is below /p/, so the site must use relative URLs: one such as /css/s.css does not load.";

async function change(method, route, fields) {
  const answer = await ask(method, route, byId("bridge-error"), { fields });
  await refresh();
  return answer;
}

function draw({ path, target, previewUrl, keepPrefix }) {
  const sharing = previewUrl
    ? { "Revoke preview": () => confirm(`End the link to ${path} for good?`) && change("DELETE", `previews${path}`) }
    : { "New preview": () => change("POST", `previews${path}`) };
  const Remove = () => confirm(`Remove ${path}, and end its link for good?`) && change("DELETE", `bridges${path}`);
  const item = card(path, `${target}${keepPrefix ? ", keeps the prefix" : ""}`, { ...sharing, Remove });
  const add = (tag, properties) => item.append(Object.assign(document.createElement(tag), properties));
  if (!previewUrl) add("span", { textContent: "Not shared", className: "small muted whole" });
  else add("a", { href: previewUrl, text: previewUrl, target: "_blank", rel: "noreferrer", className: "small whole" });
  if (previewUrl?.includes("/p/") && !keepPrefix) add("span", { textContent: NO_ROOT, className: "small muted whole" });
  return item;
}

const refresh = keepListed(byId("bridge-list"), read, draw);

byId("new-bridge").onsubmit = acting(async ({ target: form }) => {
  const { path, port, keepPrefix } = form.elements;
  const plain = `/${path.value.trim().replace(/^\/+|\/+$/g, "")}`;
  const earlier = (await read())?.find((each) => each.path === plain);
  if (earlier && !confirm(`${plain} leads to ${earlier.target}. Replace it? With another port, it gets a new public link, and any old one ends for good.`)) return;
  const fields = { path: plain, target: `127.0.0.1:${port.value}`, keepPrefix: keepPrefix.checked };
  if (await change("POST", "bridges", fields)) form.reset();
});

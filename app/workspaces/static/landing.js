// The landing page's health and its copy buttons.

const REFRESH_MS = 5000;
const health = document.getElementById("health");

for (const button of document.querySelectorAll(".examples button")) {
  const example = button.parentElement.nextElementSibling;
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = () =>
    navigator.clipboard?.writeText(example.textContent).then(() => (button.textContent = "Copied")) ??
    getSelection().selectAllChildren(example);
}

async function check() {
  const report = await fetch(health.href).then((reply) => reply.json(), () => ({})).catch(() => ({}));
  const isWell = report.status === "healthy";
  health.textContent = isWell ? `healthy, ${report.state}` : "unreachable";
  health.className = `badge ${isWell ? "good" : "bad"}`;
  setTimeout(check, REFRESH_MS);
}

check();

// What the file browser changes, it changes through /fs.

const notice = document.getElementById("notice");
const chosen = document.getElementById("chosen");

function tell(text, mood) {
  Object.assign(notice, { textContent: text, className: mood, hidden: false });
}

/** Each change is [what to say meanwhile, method, URL, body]. */
async function change(...changes) {
  try {
    for (const [doing, method, url, body] of changes) {
      tell(`${doing}…`, "busy");
      const reply = await fetch(url, { method, body });
      if (!reply.ok) throw new Error((await reply.json()).message);
    }
    location.reload();
  } catch (error) {
    tell(error.message, "bad");
  }
}

const below = (name) => `${chosen.dataset.folder}/${encodeURIComponent(name)}`;

function upload(files) {
  if (files.length) change(...[...files].map((file) => [`Uploading ${file.name}`, "PUT", below(file.name), file]));
}

for (const button of document.querySelectorAll("[data-deletes]")) {
  button.onclick = () => {
    if (confirm(button.dataset.question)) change(["Deleting", "DELETE", button.dataset.deletes]);
  };
}

if (chosen) {
  document.getElementById("upload").onclick = () => chosen.click();
  chosen.onchange = () => upload(chosen.files);
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    upload(event.dataTransfer.files);
  };
  document.getElementById("new-folder").onclick = () => {
    const name = prompt("Name of the new folder")?.trim();
    if (name === "." || name === "..") tell(`${name} cannot be a folder's name.`, "bad");
    else if (name) change([`Making ${name}`, "POST", `${below(name)}?mkdir=1`]);
  };
}

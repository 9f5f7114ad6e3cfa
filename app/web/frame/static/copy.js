// Each button of the class `copy` copies the code that follows it. Only the last says "Copied".

const buttons = document.querySelectorAll("button.copy");

for (const button of buttons) {
  button.onclick = async () => {
    const follows = (it) => button.compareDocumentPosition(it) & Node.DOCUMENT_POSITION_FOLLOWING;
    const code = [...button.closest(".terminal").querySelectorAll("pre")].find((it) => follows(it) && it.offsetParent);
    for (const each of buttons) each.textContent = "Copy";
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // There is no clipboard without HTTPS.
    }
  };
}

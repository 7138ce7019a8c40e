// The buttons that copy code.
async function copy(button, text) {
  const label = button.dataset.label ?? (button.dataset.label = button.textContent);
  let isCopied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
  if (!isCopied) {  // a page that is served over plain HTTP has no clipboard API
    const field = button.parentNode.appendChild(document.createElement("textarea"));
    field.value = text;
    field.select();
    isCopied = document.execCommand("copy");
    field.remove();
    button.focus();
  }
  button.textContent = isCopied ? "Copied" : "Cannot copy";
  setTimeout(() => (button.textContent = label), 1500);
}

for (const button of document.querySelectorAll(".copy")) button.onclick = () => copy(button, button.previousSibling.textContent);

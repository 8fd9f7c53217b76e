// Builds the button that copies a text. It always says whether that worked.

const COPIED_LABEL_MS = 2000;

// Returns a button that copies a text. If the browser refuses, the text appears beside it, selected.
function copyButton(text) {
  const button = html("button", { class: "plain-button", "aria-live": "polite", onclick: copy }, "Copy");
  const textBox = html("textarea", { readonly: true, rows: 3, "aria-label": "The text to copy" }, text);
  const byHand = html("div", { class: "copy-by-hand" },
    html("p", { class: "notice", role: "alert" }, "This browser does not let the page copy. Press Ctrl+C or ⌘C."),
    textBox);

  async function copy() {
    if (!(await copyByClipboardApi(text))) {
      button.after(byHand);
      textBox.focus();
      textBox.select();
      // This older command copies what is selected, and needs no secure page.
      if (!document.execCommand?.("copy")) return;
    }
    byHand.remove();
    button.focus();
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), COPIED_LABEL_MS);
  }

  return button;
}

// Tells whether the text was copied. A page that is served over plain HTTP has no such API, and a frame may be denied it.
async function copyByClipboardApi(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

const commandWithCopyButton = (command) => [html("pre", { class: "wrap command" }, command), copyButton(command)];

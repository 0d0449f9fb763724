// A reload now opens the key's own page, where it would have sent the form again and made a second key.
history.replaceState(null, "", document.querySelector("[data-key-page]").dataset.keyPage);

// Going back must not bring the key up from the browser's memory.
addEventListener("pagehide", () => document.querySelectorAll(".config-snippet").forEach((each) => each.remove()));

for (const text of document.querySelectorAll(".config-snippet pre")) {
  const button = Object.assign(document.createElement("button"), { className: "config-button", textContent: "Copy" });
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      // Browsers offer the clipboard only over HTTPS and on localhost.
      getSelection().selectAllChildren(text);
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  text.after(button);
}

// Browsers offer the clipboard only on HTTPS and loopback. Elsewhere the text is left selected.
document.addEventListener("click", async ({ target }) => {
  if (!target.matches("button.copy")) return;
  const fix = target.previousElementSibling;
  getSelection().selectAllChildren(fix);
  await navigator.clipboard.writeText(fix.textContent);
  target.textContent = "Copied";
});

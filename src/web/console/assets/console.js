// Small comforts. Every page works without them.

for (const button of document.querySelectorAll("[data-copy]")) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(button.nextElementSibling.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
}

for (const form of document.querySelectorAll("[data-question]")) {
  form.addEventListener("submit", (event) => {
    if (!window.confirm(form.dataset.question)) event.preventDefault();
  });
}

for (const all of document.querySelectorAll("[data-all]")) {
  all.hidden = false;
  all.addEventListener("change", () => {
    for (const box of all.form.querySelectorAll("[name^='sell.']")) box.checked = all.checked;
  });
}

// Choosing a tool to test brings its example arguments.
for (const select of document.querySelectorAll("select:has([data-example])")) {
  select.addEventListener("change", () => {
    select.form.elements.namedItem("arguments").value = select.selectedOptions[0].dataset.example;
  });
}

// On a phone the links are one scrolling row.
const current = document.querySelector("nav [aria-current]");
if (current) current.parentElement.scrollLeft = current.offsetLeft - (innerWidth - current.offsetWidth) / 2;

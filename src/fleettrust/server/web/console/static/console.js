// Wires the pages up. Listeners sit on the document, since live regions are replaced.

import { chosenDevices, say, submit } from "./forms.js";
import { refresh } from "./live.js";

function on(type, selector, act) {
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) act(element, event);
  });
}

function nameSubject(place, words) {
  const chosen = chosenDevices();
  words ??= chosen.length === 1 ? chosen[0].dataset.name : `${chosen.length} devices`;
  for (const subject of place.querySelectorAll("[data-subject]")) subject.textContent = words;
}

on("submit", "form[data-api]", (form, event) => {
  event.preventDefault();
  submit(form);
});

// A button may say what its dialog is about, where the form goes, and what its hidden field holds.
on("click", "[data-open]", ({ dataset }) => {
  const dialog = document.getElementById(dataset.open);
  const form = dialog.querySelector("form");
  form.reset();
  form.querySelector(".fault")?.remove();
  if (dataset.target) form.dataset.api = dataset.target;
  if (dataset.value) form.querySelector("input[type=hidden]").value = dataset.value;
  nameSubject(dialog, dataset.about);
  dialog.showModal();
});
on("click", "[data-close]", (button) => button.closest("dialog").close());

on("click", "[data-copy]", async (button) => {
  const text = button.closest("dialog").querySelector("textarea");
  text.select();
  await navigator.clipboard.writeText(text.value);
  button.closest("dialog").querySelector("[data-close]").focus();
  say("Copied");
});

on("change", "#choose-all, [data-device]", (box) => {
  if (box.id === "choose-all") for (const each of document.querySelectorAll("[data-device]")) each.checked = box.checked;
  nameSubject(document.querySelector(".bulk"));
});

let typing;
function filter(form) {
  const given = [...new FormData(form)].filter(([, value]) => value);
  history.replaceState(null, "", `?${new URLSearchParams(given)}${location.hash}`);
  clearTimeout(typing);
  typing = setTimeout(refresh, 200, { force: true });
}
on("input", "form[data-filter]", filter);
on("submit", "form[data-filter]", (form, event) => {
  event.preventDefault();
  filter(form);
});

on("keydown", "body", (_, event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.closest("input, select, textarea, dialog")) return;
  event.preventDefault();
  search.focus();
});

on("click", "#theme", () => {
  const page = document.documentElement;
  const dark = page.dataset.theme ? page.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem("theme", (page.dataset.theme = dark ? "light" : "dark"));
});

// A sign-in link carries its code after the #. It leaves the address bar and the history before it is sent.
function followLink() {
  const form = document.getElementById("sign-in");
  if (!form || location.pathname !== "/sign-in" || !location.hash) return;
  form.elements.secret.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname);
  submit(form);
}
addEventListener("hashchange", followLink);
followLink();

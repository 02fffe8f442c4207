// Sends forms to the API. Attributes on a form say how:
//   data-api     the method and path; "again" applies what was last previewed
//   data-done    the message for success
//   data-result  the element that shows the answer, through data-show, data-if and data-each
//   data-then    what follows in place of those: "enter" or "reload"
// Whatever comes back is shown as text, never as markup.

import { refresh } from "./live.js";

const MOST_LISTED = 20;
const toast = document.getElementById("toast");
let toastTimer;
let previewed;

export function say(words, failed = false) {
  toast.textContent = words;
  toast.className = failed ? "failed" : "";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toast.replaceChildren(), failed ? 12000 : 5000);
}

export function chosenDevices() {
  return [...document.querySelectorAll("[data-device]:checked, main > [data-device]")];
}

function fieldsOf(form) {
  const fields = {};
  for (const input of form.elements) {
    if (!input.name || input.type === "file") continue;
    if ("chosen" in input.dataset) fields[input.name] = chosenDevices().map((one) => one.dataset.device);
    else if (input.type === "checkbox") fields[input.name] = input.checked;
    else if (input.value === "") continue;
    else if ("list" in input.dataset) fields[input.name] = input.value.trim().split(/\s+/);
    else if (input.type === "number" || "number" in input.dataset) fields[input.name] = Number(input.value);
    else fields[input.name] = input.value;
  }
  return fields;
}

async function send(api, form, more = {}) {
  let [method, url] = api.split(" ");
  const fields = { ...fieldsOf(form), ...more };
  const file = form.querySelector("input[type=file]")?.files[0];
  const headers = { "X-Fleettrust-Console": "1", "Content-Type": `application/${file ? "octet-stream" : "json"}` };
  if (file) url += `?${new URLSearchParams({ ...fields, filename: file.name })}`;
  const body = file ?? (method === "POST" ? JSON.stringify(fields) : null);
  const response = await fetch(url, { method, headers, body }).catch(() => {
    throw new Error(`The server did not answer${file ? ", or the file changed: choose it again" : ""}.`);
  });
  const answer = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new Error([answer.detail.replace(/\.?$/, "."), answer.remedy].join(" "));
  return answer;
}

function fill(place, answer) {
  const at = (path) => path.split(".").filter(Boolean).reduce((value, key) => value?.[key], answer);
  const holds = (path) => (path.startsWith("!") ? !holds(path.slice(1)) : (at(path)?.length ?? at(path)));
  const lists = [...place.querySelectorAll("[data-each]")];
  for (const list of lists) list.replaceChildren(list.firstElementChild);
  for (const part of place.querySelectorAll("[data-if]")) part.hidden = !holds(part.dataset.if);
  for (const part of place.querySelectorAll("[data-show]")) {
    const value = at(part.dataset.show) ?? "";
    if (part instanceof HTMLImageElement) value ? (part.src = value) : part.removeAttribute("src");
    else if (Array.isArray(value)) part.textContent = value.join(part.matches("textarea") ? "\n" : ", ");
    else part.textContent = value.toLocaleString("en", { maximumFractionDigits: 1 });
  }
  for (const list of lists) {
    for (const item of at(list.dataset.each).slice(0, MOST_LISTED)) {
      const copy = list.firstElementChild.content.cloneNode(true);
      fill(copy, item);
      list.append(copy);
    }
  }
}

function show(place, answer) {
  place.querySelector(".fault")?.remove();
  fill(place, answer);
  if (place instanceof HTMLDialogElement) place.showModal();
  else place.hidden = false;
}

function complain(form, words) {
  const buttons = form.querySelector(":scope > .buttons");
  if (!buttons) return say(words, true);
  const fault = Object.assign(document.createElement("p"), { className: "fault", role: "alert" });
  fault.textContent = words;
  buttons.before(fault);
}

export async function submit(form) {
  if (form.ariaBusy) return;
  const { api, done, result, then } = form.dataset;
  form.querySelector(".fault")?.remove();
  form.ariaBusy = "true";
  let answer;
  try {
    answer = await (api === "again" ? previewed() : send(api, form));
  } catch (error) {
    return complain(form, error.message);
  } finally {
    form.ariaBusy = null;
  }
  if (then === "enter" && location.pathname === "/sign-in") return location.replace("/");
  if (then) return location.reload();
  form.closest("dialog")?.close();
  if (result === "preview") previewed = () => send(api, form, { apply: true, if_version: answer.based_on });
  if (result) show(document.getElementById(result), answer);
  if (done) say(answer.devices?.length === 0 ? "Nothing to change" : done);
  await refresh({ force: true });
}

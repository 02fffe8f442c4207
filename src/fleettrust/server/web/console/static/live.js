// Keeps a page current: fetches it again, and swaps in the regions marked data-live.

const PAUSE_MS = 4000;
const PATIENCE_MS = 15000;
const pulse = document.getElementById("pulse");
const offline = document.getElementById("offline");
let updated = new Date();
let latest = 0;

// Nothing moves under someone who is choosing rows or selecting text.
function inUse(region) {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && selection.containsNode(region, true);
  return selecting || region.querySelector("input:checked, [aria-busy]");
}

function swap(page, force) {
  for (const region of document.querySelectorAll("[data-live], [data-live-until-filled]:empty")) {
    const fresh = page.getElementById(region.id);
    if (!fresh || fresh.innerHTML === region.innerHTML || (!force && inUse(region))) continue;
    const focused = region.contains(document.activeElement) && document.activeElement.id;
    region.replaceChildren(...fresh.childNodes);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }
  document.title = page.title;
}

function showState() {
  const paused = pulse.ariaPressed === "true";
  pulse.textContent = pulse.dataset.state = !offline.hidden ? "Offline" : paused ? "Paused" : "Live";
}

export async function refresh({ force = false } = {}) {
  const turn = ++latest;
  const options = { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(PATIENCE_MS) };
  let html = null;
  try {
    const response = await fetch(location.href, options);
    if (response.status === 401) return location.reload();
    if (response.status < 500) html = await response.text();
  } catch {
    // Unreachable, which the page says below.
  }
  if (turn !== latest) return; // a newer request is under way
  if (html) {
    swap(new DOMParser().parseFromString(html, "text/html"), force);
    updated = new Date();
  }
  offline.hidden = Boolean(html);
  offline.querySelector("time").textContent = updated.toLocaleString();
  showState();
}

async function poll() {
  if (!document.hidden && pulse.ariaPressed !== "true") await refresh();
  setTimeout(poll, PAUSE_MS);
}

if (pulse) {
  pulse.addEventListener("click", () => {
    pulse.ariaPressed = String(pulse.ariaPressed !== "true");
    showState();
  });
  setTimeout(poll, PAUSE_MS);
}

// What every page shares. Pages work without it.

/** One user's unsaved texts and sample values. Storage that is off or full must not stop a page. */
const memory = {
  everyones: `scenebook:${document.body.dataset.root}:`,
  key(name) { return `${this.everyones}${JSON.stringify(document.body.dataset.user)}:${name}`; },
  /** Erases what this console has stored, or only what it has stored for other users. */
  erase({ keepOwn }) {
    try {
      for (const key of Object.keys(localStorage)) {
        const isKept = !key.startsWith(this.everyones) || (keepOwn && key.startsWith(this.key("")));
        if (!isKept) localStorage.removeItem(key);
      }
    } catch { /* nothing is stored */ }
  },
  get(name) {
    try { return JSON.parse(localStorage.getItem(this.key(name))); } catch { return null; }
  },
  set(name, value) {
    try {
      if (value === null) localStorage.removeItem(this.key(name));
      else localStorage.setItem(this.key(name), JSON.stringify(value));
      return true;
    } catch { return false; }
  },
  /** The name and value of all that is kept under a prefix. */
  under(prefix) {
    try {
      return Object.keys(localStorage)
        .filter((key) => key.startsWith(this.key(prefix)))
        .map((key) => [key.slice(this.key("").length), JSON.parse(localStorage.getItem(key))]);
    } catch { return []; }
  },
};

function debounced(action, wait) {
  let timer;
  return () => { clearTimeout(timer); timer = setTimeout(action, wait); };
}

function showLocalTimes(within) {
  const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto" });
  for (const time of within.querySelectorAll("time[datetime]")) {
    const then = new Date(time.dateTime);
    const minutes = Math.floor((Date.now() - then) / 60000);
    time.title = then.toLocaleString();
    if (minutes < 1) time.textContent = "just now";
    else if (minutes < 60) time.textContent = relative.format(-minutes, "minute");
    else if (minutes < 1440) time.textContent = relative.format(-Math.floor(minutes / 60), "hour");
    else time.textContent = then.toLocaleDateString("en", { dateStyle: "medium" });
  }
}

function searchAsYouType(input) {
  let latest;
  input.addEventListener("input", debounced(async () => {
    const url = latest = `${input.form.action}?${new URLSearchParams(new FormData(input.form))}`;
    const html = await fetch(url).then((response) => response.text()).catch(() => "");
    const results = new DOMParser().parseFromString(html, "text/html").getElementById("results");
    if (url !== latest) return;
    if (!results) return location.assign(url); // the whole page says what is wrong
    showLocalTimes(results);
    document.getElementById("results").replaceChildren(...results.childNodes);
    history.replaceState(null, "", url);
  }, 120));
  document.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const stops = [input, ...document.querySelectorAll(".scenes .name")];
    const at = stops.indexOf(document.activeElement);
    if (!step || at < 0 || event.isComposing) return;
    event.preventDefault();
    stops[at + step]?.focus();
  });
}

/** Sample values follow a scene from the editor to the page that tests it, and back. */
function recallSamples(form) {
  const kept = memory.get(`samples:${form.dataset.scene}`) ?? {};
  const boxes = [...form.querySelectorAll("[data-sample] textarea")];
  const empty = boxes.filter((box) => !box.value && kept[box.name]);
  for (const box of empty) box.value = kept[box.name];
  return empty.length > 0;
}

document.addEventListener("input", ({ target }) => {
  // Values that were filled from a call are a customer's, even once they are edited.
  if (!target.closest("[data-sample]") || target.form.elements.call?.value) return;
  const name = `samples:${target.form.dataset.scene}`;
  memory.set(name, { ...memory.get(name), [target.name]: target.value });
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const isTyping = event.key !== "Escape" && event.target.closest("input, textarea, select");
  if (isTyping || event.isComposing || event.target.closest("[popover]")) return;
  const target = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key)}"]`);
  if (!target) return;
  event.preventDefault();
  if (target.matches("input")) target.select(); else target.click();
});

// A double click must not send a change twice.
document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post" || event.submitter?.formTarget) return;
  if (form.hasAttribute("aria-busy")) return event.preventDefault();
  form.setAttribute("aria-busy", "true");
  setTimeout(endWaiting, 5000);
});

function endWaiting() {
  for (const form of document.forms) form.removeAttribute("aria-busy");
}

addEventListener("pageshow", endWaiting);

/** Shows a running test's progress, and then its result. */
async function followRun(progress) {
  const html = await fetch(location.href).then((response) => response.text()).catch(() => null);
  const now = html && new DOMParser().parseFromString(html, "text/html").getElementById("progress");
  if (html && !now) return location.reload();
  if (now && now.textContent !== progress.textContent) progress.replaceChildren(...now.childNodes);
  setTimeout(followRun, 1000, progress);
}

document.querySelectorAll("#progress").forEach((progress) => setTimeout(followRun, 300, progress));

// A session can also expire, or be ended by the host's own sign-out, which this script never sees.
if (document.body.dataset.user) memory.erase({ keepOwn: true });
document.querySelector("[data-sign-out]")?.addEventListener("submit", () => memory.erase({ keepOwn: false }));

showLocalTimes(document);
document.querySelectorAll("input[type=search]").forEach(searchAsYouType);
document.querySelectorAll("form[data-recall]").forEach(recallSamples);
for (const saved of document.querySelectorAll("[data-saved]")) memory.set(saved.dataset.saved, null);

// A reason that was typed outlasts a sign-in, and a notice that was dismissed stays away.
for (const input of document.querySelectorAll("[data-keep]")) {
  input.value = memory.get(input.dataset.keep) ?? "";
  input.addEventListener("input", () => memory.set(input.dataset.keep, input.value || null));
}
for (const notice of document.querySelectorAll("[data-notice]")) {
  const dismiss = () => { notice.hidden = true; memory.set(notice.dataset.notice, true); };
  notice.hidden = Boolean(memory.get(notice.dataset.notice));
  Object.assign(notice.querySelector("button"), { hidden: false, onclick: dismiss });
}

// What the last click did is told once. The address may be reloaded, shared or gone back to.
const address = new URL(location);
for (const name of ["done", "saved", "stored", "added", "replaced"].filter((each) => address.searchParams.has(each))) {
  address.searchParams.delete(name);
  history.replaceState(null, "", address);
}
addEventListener("pagehide", () => document.querySelectorAll("[data-once]").forEach((told) => told.remove()));

// On a phone the versions are a strip that scrolls sideways.
const selected = document.querySelector(".versions [aria-current]");
if (selected) {
  const strip = selected.closest(".versions");
  strip.scrollLeft = selected.offsetLeft - (strip.clientWidth - selected.offsetWidth) / 2;
}

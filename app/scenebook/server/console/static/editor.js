// Highlights, previews and safeguards the text in the editor. The server does all the parsing.

const form = document.getElementById("editor");
const FIELDS = ["description", "system_prompt", "user_prompt_template", "settings"];
const KEPT = [...FIELDS, "note", "name", "base", "origin", "expect", "revises"];
const field = (name) => form.elements.namedItem(name);
const byId = (id) => document.getElementById(id);

function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

/** Draws line numbers, placeholders and lines with mistakes behind a textarea. */
class Backdrop {
  constructor(area) {
    Object.assign(this, { area, text: area.value, spans: [], problems: [], drawn: [] });
    this.node = element("div", "backdrop");
    this.node.setAttribute("aria-hidden", "true");
    area.before(this.node);
    area.addEventListener("input", () => this.follow());
    this.draw();
  }

  /** Until the server answers, moves the marks along with what was typed. */
  follow() {
    const was = this.text, now = this.area.value, grown = now.length - was.length;
    let start = 0, end = was.length;
    while (start < end && was[start] === now[start]) start++;
    while (end > start && end + grown > start && was[end - 1] === now[end - 1 + grown]) end--;
    this.spans = this.spans
      .filter(([from, to]) => to <= start || from >= end)
      .map(([from, to, kind]) => (to <= start ? [from, to, kind] : [from + grown, to + grown, kind]));
    this.text = now;
    this.draw();
  }

  draw() {
    const lines = this.text.split("\n");
    let start = 0, next = 0;
    lines.forEach((line, index) => {
      const end = start + line.length, marks = [];
      while (this.spans[next]?.[1] <= start) next++;
      for (let each = next; this.spans[each]?.[0] < end; each++) {
        const [from, to, kind] = this.spans[each];
        marks.push([Math.max(from - start, 0), to - start, kind]);
      }
      const level = this.problems.find((problem) => problem.line === index + 1)?.level ?? "";
      const look = `${level}|${marks}|${line}`;
      if (this.drawn[index]?.look !== look) this.drawLine(index, look, line, marks, level);
      start = end + 1;
    });
    for (const { row } of this.drawn.splice(lines.length)) row.remove();
    this.area.scrollTop = 0;
  }

  drawLine(index, look, line, marks, level) {
    const row = element("div", level);
    let taken = 0;
    for (const [from, to, kind] of marks) {
      row.append(line.slice(taken, from), element("mark", kind, line.slice(from, to)));
      taken = to;
    }
    row.append(line.slice(taken));
    if (this.drawn[index]) this.drawn[index].row.replaceWith(row); else this.node.append(row);
    this.drawn[index] = { look, row };
  }
}

const backdrops = [...form.querySelectorAll(".code textarea")].map((area) => new Backdrop(area));

function show({ spans, settings, html }) {
  const fresh = new DOMParser().parseFromString(html, "text/html");
  showSettings(settings, fresh.getElementById("fields"));
  keep();
  for (const part of fresh.querySelectorAll("[data-live]")) {
    const shown = byId(part.id);
    if (shown.innerHTML === part.innerHTML) continue;
    const scrolled = [...shown.querySelectorAll("p")].map((text) => text.scrollTop);
    shown.replaceChildren(...part.childNodes);
    shown.querySelectorAll("p").forEach((text, index) => { text.scrollTop = scrolled[index] ?? 0; });
  }
  // While the text does not compile there is no new preview, and the last good one stays.
  byId("messages").classList.toggle("stale", !fresh.getElementById("messages"));
  byId("preview-state").textContent = fresh.getElementById("messages") ? "" : "Waiting for a fix";
  if (fresh.getElementById("samples")) showSamples(fresh.getElementById("samples"));
  for (const backdrop of backdrops) {
    const name = backdrop.area.name;
    backdrop.spans = spans[name] ?? [];
    backdrop.problems = [...byId(`problems-${name}`).children].map((item) => (
      { level: item.className, line: Number(item.querySelector("button")?.dataset.line) }
    ));
    backdrop.area.ariaInvalid = backdrop.problems.some(({ level }) => level === "error");
    backdrop.draw();
  }
}

/** The server has written the changed fields into the YAML, and read them all back from it. */
function showSettings(yaml, fresh) {
  if (field("settings").value !== yaml) {
    field("settings").value = yaml;
    backdrops.find(({ area }) => area.name === "settings").follow();
  }
  const controls = (within) => [...within.querySelectorAll("[name]")];
  const names = (within) => controls(within).map(({ name }) => name).join("\n");
  const focused = byId("fields").contains(document.activeElement) ? document.activeElement : null;
  if (names(fresh) !== names(byId("fields"))) {
    byId("fields").replaceWith(fresh);
    if (focused) field(focused.name)?.focus();
    return;
  }
  const typing = focused?.matches("textarea, input:not([type])") ? focused : null;
  for (const { name, value, checked } of controls(fresh)) {
    if (name !== typing?.name) Object.assign(field(name), { value, checked });
  }
  if (typing) field(`was:${typing.name}`).value = typing.value;
}

/** Boxes are replaced only when the variables change, so that typing in one is not disturbed. */
function showSamples(fresh) {
  const shown = byId("samples");
  if (shown.textContent === fresh.textContent || shown.contains(document.activeElement)) return;
  shown.replaceChildren(...fresh.childNodes);
  if (recallSamples(form)) refresh();
}

const WHY_NO_PREVIEW = {
  0: "you are signed out", // a host's sign-in redirects
  401: "you are signed out",
  413: "the text is too long",
};
let edits = 0;
async function refresh() {
  const asked = ++edits;
  let answer, response;
  try {
    const body = new URLSearchParams(new FormData(form));
    response = await fetch(form.dataset.preview, { method: "POST", body, redirect: "manual" });
    if (response.ok) answer = await response.json();
  } catch { /* shown below */ }
  if (asked !== edits) return;
  if (answer) return show(answer);
  byId("messages").classList.add("stale");
  byId("preview-state").textContent = `No preview: ${WHY_NO_PREVIEW[response?.status] ?? "the server is not answering"}`;
}

/** The model's and variables' fields that the server has not written into the YAML yet. */
function pending() {
  const valueOf = (control) => (control.type !== "checkbox" ? control.value : control.checked ? "on" : "");
  const twins = [...form.querySelectorAll("[name^='was:']")];
  const all = twins.map(({ name, value }) => [name.slice(4), valueOf(field(name.slice(4))), value]);
  const rowOf = (name) => (name.startsWith("model:") ? name : name.slice(name.indexOf(":")));
  const rows = new Set(all.filter(([, now, was]) => now !== was).map(([name]) => rowOf(name)));
  return all.filter(([name]) => rows.has(rowOf(name)));
}

/** Puts such fields back. One that the page does not show yet is sent unseen, until it does. */
function restorePending(kept) {
  for (const [name, now] of pending()) if (now !== field(`was:${name}`).value) field(`was:${name}`).value = now;
  for (const [name, value] of kept.flatMap(([each, now, was]) => [[each, now], [`was:${each}`, was]])) {
    if (!field(name)) byId("fields").append(Object.assign(element("input", ""), { type: "hidden", name }));
    Object.assign(field(name), field(name).type === "checkbox" ? { checked: value === "on" } : { value });
  }
}

const current = () => ({ ...Object.fromEntries(KEPT.map((name) => [name, field(name).value])), pending: pending() });
const differs = (a, b) => FIELDS.some((name) => a[name] !== b[name]) || `${a.pending ?? ""}` !== `${b.pending ?? ""}`;
const opened = current();
const refused = form.hasAttribute("data-refused");
let unsafe = false;

// Each opening of the editor keeps a copy of its own, so that no tab or later visit overwrites it.
const copies = `text:${form.dataset.scene}:`;
const newCopy = () => { field("copy").value = copies + Math.random().toString(36).slice(2); };

function keep() {
  const changed = refused || differs(current(), opened);
  const copy = changed ? { ...current(), at: Date.now() } : null;
  unsafe = !memory.set(field("copy").value, copy) && changed;
}

/** Offers the newest copy that holds other text than the editor does. */
function offer() {
  const [name, copy] = memory.under(copies)
    .filter(([, each]) => differs(each, current()))
    .sort(([, a], [, b]) => b.at - a.at)[0] ?? [];
  byId("unsaved").hidden = !copy;
  if (!copy) return;
  byId("unsaved").querySelector("time").dateTime = new Date(copy.at).toISOString();
  byId("unsaved-name").textContent = form.dataset.scene ? "" : `It is for ${copy.name || "a scene with no name yet"}. `;
  showLocalTimes(byId("unsaved"));
  byId("discard").onclick = () => { memory.set(name, null); offer(); };
  byId("restore").onclick = () => {
    for (const each of KEPT) field(each).value = copy[each] ?? "";
    restorePending(copy.pending ?? []);
    if (field("replace")) field("replace").checked = false; // it was ticked for another text
    byId("question")?.remove();
    for (const backdrop of backdrops) backdrop.follow();
    memory.set(name, null);
    newCopy(); // what was typed before this click is offered in its turn
    keep();
    offer();
    showConflicts();
    refresh();
  };
}

const CONFLICT = /^<{7} scenebook: yours\n([^]*?)^={7}\n([^]*?)^>{7} scenebook: theirs(\n|$)/gm;

/** Lists each conflict that a merge marked in the fields, with buttons that decide it. */
function showConflicts() {
  const cards = FIELDS.map(field).flatMap((area) => (
    [...area.value.matchAll(CONFLICT)].map((found) => conflictCard(area, found))
  ));
  byId("conflicts").replaceChildren(...cards);
  byId("conflicts").hidden = !cards.length;
}

function conflictCard(area, { 0: marked, 1: yours, 2: theirs, 3: lineEnd, index }) {
  const choice = (title, lines) => {
    const button = Object.assign(element("button", "", title), { type: "button" });
    button.onclick = () => {
      const text = area.value.slice(0, index) + lines + area.value.slice(index + marked.length);
      area.value = lineEnd ? text : text.replace(/\n$/, "");
      area.dispatchEvent(new Event("input", { bubbles: true }));
      (byId("conflicts").querySelector("button") ?? field("note")).focus();
    };
    return button;
  };
  const side = (title, lines) => {
    const shown = element("div", "stack tight");
    shown.append(element("strong", "small", title), element("p", "text", lines || "(removed)"));
    return shown;
  };
  const [card, sides, buttons] = ["card padded stack", "halves", "row"].map((kind) => element("div", kind));
  sides.append(side("Yours", yours), side("Theirs", theirs));
  buttons.append(choice("Keep yours", yours), choice("Keep theirs", theirs));
  if (yours && theirs && area.name !== "settings") buttons.append(choice("Keep both", yours + theirs));
  const title = area.labels[0].querySelector("strong").textContent.toLowerCase();
  card.append(element("h3", "", `A conflict in the ${title}`), sides, buttons);
  return card;
}

const refreshSoon = debounced(refresh, 150);
form.addEventListener("input", () => {
  keep();
  showConflicts();
  edits++;
  refreshSoon();
});

// Enter in a one-line field would press the first button, which may be the one that goes live.
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing || !event.target.matches("input")) return;
  event.preventDefault();
  if (event.target.name === "note") form.requestSubmit(byId("save-draft"));
});

form.addEventListener("click", ({ target }) => {
  const control = field(target.dataset.control ?? "");
  if (control) {
    control.focus();
    return control.scrollIntoView({ block: "center" }); // or the save bar hides its message
  }
  if (!target.dataset.line) return;
  const area = field(target.dataset.field);
  const lines = area.value.split("\n").slice(0, target.dataset.line);
  const end = lines.join("\n").length;
  area.closest("details")?.setAttribute("open", "");
  area.focus();
  area.setSelectionRange(end - lines.at(-1).length, end);
  area.previousElementSibling?.children[lines.length - 1]?.scrollIntoView({ block: "center" });
});

document.addEventListener("keydown", (event) => {
  if ((event.ctrlKey || event.metaKey) && event.key === "s") {
    event.preventDefault();
    form.requestSubmit(byId("save-draft"));
  }
});

form.addEventListener("submit", ({ submitter }) => { keep(); if (!submitter?.formTarget) unsafe = false; });
addEventListener("beforeunload", (event) => { if (unsafe) event.preventDefault(); });

// The copy that was refused, and any that equals this text, go on as this page's own.
for (const [name, copy] of memory.under(copies)) {
  if (name === field("copy").value || !differs(copy, opened)) memory.set(name, null);
}
newCopy();
keep();
offer();
showConflicts();
history.scrollRestoration = "manual"; // or going back would scroll the offer out of sight
if (refused) form.querySelector(".problems .error button")?.click();
recallSamples(form);
refresh();

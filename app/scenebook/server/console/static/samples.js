// Fills the editor's sample values from recent calls. It runs after editor.js, and uses its names.
// The values are customers' data, so they are not put into the browser's storage.

const stepper = byId("from-call");
let step = -1; // how many calls back the shown one is
let callValues = Object.create(null);
const filled = new Set(); // the boxes that the shown call has been written into

const sampleBoxes = () => [...form.querySelectorAll("[data-sample] textarea")];
const callValueFor = (box) => callValues[box.name.slice(stepper.dataset.prefix.length)] ?? "";

/** Fills the box of a placeholder that has just been typed, or typed again. */
function fillNewBoxes() {
  const boxes = sampleBoxes();
  const fresh = boxes.filter((box) => !filled.has(box.name) && !box.value && callValueFor(box));
  filled.clear();
  for (const box of boxes) filled.add(box.name);
  for (const box of fresh) box.value = callValueFor(box);
  if (fresh.length) refresh();
}

async function fillFromCall(query, mayReplace = true) {
  const address = `${stepper.dataset.source}&${new URLSearchParams(query)}`;
  const call = await fetch(address).then((answer) => answer.ok && answer.json()).catch(() => null);
  if (!call) return;
  stepper.hidden = false;
  const boxes = sampleBoxes();
  if (!mayReplace && boxes.some((box) => box.value)) return;
  callValues = Object.assign(Object.create(null), call.values);
  for (const box of boxes) {
    box.value = callValueFor(box);
    filled.add(box.name);
  }
  field("call").value = call.id;
  if (field("where")) field("where").value = call.where;

  step = query.step ?? -1;
  const shown = stepper.querySelector("[role=status]");
  const time = Object.assign(element("time", ""), { dateTime: call.made_at });
  const link = Object.assign(element("a", "", "a call"), { href: call.link, target: "_blank" });
  shown.replaceChildren("From ", link, ", made ", time);
  showLocalTimes(shown);
  byId("newer-call").disabled = step < 1;
  byId("older-call").disabled = step >= 0 && !call.has_older;
  byId("older-call").textContent = step < 0 ? "Newest call" : "Older call";
  form.dispatchEvent(new Event("input"));
}

if (stepper) {
  new MutationObserver(fillNewBoxes).observe(byId("samples"), { childList: true });
  byId("newer-call").onclick = () => fillFromCall({ step: step - 1 });
  byId("older-call").onclick = () => fillFromCall({ step: step + 1 });
  const asked = new URL(location).searchParams.get("call");
  if (asked) fillFromCall({ call: asked }); else fillFromCall({ step: 0 }, false);
}

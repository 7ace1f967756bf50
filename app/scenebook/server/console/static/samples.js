// Fills the editor's sample values from recent calls. It runs after editor.js, and uses its names.
// The values are customers' data, so they are not put into the browser's storage.

const stepper = byId("from-call");
let step = -1; // how many calls back the shown one is

async function fillFromCall(query, mayReplace = true) {
  const address = `${stepper.dataset.source}&${new URLSearchParams(query)}`;
  const call = await fetch(address).then((answer) => answer.ok && answer.json()).catch(() => null);
  if (!call) return;
  stepper.hidden = false;
  const boxes = [...form.querySelectorAll("[data-sample] textarea")];
  if (!mayReplace && boxes.some((box) => box.value)) return;
  for (const box of boxes) box.value = call.values[box.name.slice(stepper.dataset.prefix.length)] ?? "";
  // A variant keeps its own selector when the call was one of its base's.
  const isVariant = form.dataset.scene.endsWith("]") || field("origin").value;
  if (field("where") && !isVariant) field("where").value = call.where;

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
  byId("newer-call").onclick = () => fillFromCall({ step: step - 1 });
  byId("older-call").onclick = () => fillFromCall({ step: step + 1 });
  const asked = new URL(location).searchParams.get("call");
  if (asked) fillFromCall({ call: asked }); else fillFromCall({ step: 0 }, false);
}

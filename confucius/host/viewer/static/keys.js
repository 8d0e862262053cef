// The keyboard. A view lists its keys as [keys, what they do, action, when], and the help is made from that list.

import { h, refill } from "./dom.js";

const KEY_NAMES = { ArrowDown: "↓", ArrowUp: "↑", Escape: "Esc" };
const helpDialog = h("dialog.help", { "aria-label": "Keys", click: () => helpDialog.close() });
let bindings = [];

export function bindKeys(list) {
  bindings = list.filter(Boolean);
}

export function showHelp() {
  const rows = bindings.map(([keys, what]) => [
    h(
      "dt",
      keys.split(" ").map((key) => h("kbd", KEY_NAMES[key] ?? key)),
    ),
    h("dd", what),
  ]);
  document.body.append(
    refill(helpDialog, h("h2", "Keys"), h("dl", rows), h("p.muted", "Tab moves among links and buttons.")),
  );
  helpDialog.showModal();
}

addEventListener("keydown", (event) => {
  if (event.metaKey || ((event.ctrlKey || event.altKey) && !event.getModifierState("AltGraph"))) return;
  if (helpDialog.open) return void (event.key === "?" && helpDialog.close());
  if (event.target.matches("input")) return;
  if (event.key === "Enter" && event.target.matches("a, button, summary")) return;
  for (const [keys, , action, when] of bindings) {
    const position = keys.split(" ").indexOf(event.key);
    if (position < 0 || (when && !when())) continue;
    event.preventDefault();
    return action(position);
  }
});

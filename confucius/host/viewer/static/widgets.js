// Small parts that several views share.

import { h, share } from "./dom.js";
import { folded } from "./fold.js";
import { count, words } from "./format.js";

const TONES = {
  good: ["resolved", "checks passed", "verified", "usable"],
  bad: ["unresolved", "checks failed", "failed", "broken", "rejected"],
  warn: ["no reward", "stopped", "limit"],
  busy: ["running", "grading"],
};
const MARKS = {
  disagreement: "The official and the strict verdict differ",
  slips: "Some replies were neither a call that could be run nor an answer",
  steered: "A person paused it or sent it a message",
  notes: "It could read notes from earlier rollouts",
};

export const tone = (outcome) => Object.keys(TONES).find((each) => TONES[each].includes(outcome)) ?? "plain";
export const badge = (outcome, own) => h(`span.badge.${own || tone(outcome)}`, outcome);
const flagMeanings = new Map();
export function learnFlags(meanings) {
  for (const [flag, meaning] of Object.entries(meanings)) flagMeanings.set(flag, meaning);
}
export const meaningOf = (flag) => flagMeanings.get(flag) ?? "This release does not know the flag";
export const marks = (row) => [
  row.flags.map((flag) =>
    h("span.mark.flagged", { title: `${words(flag)}: ${meaningOf(flag)}` }, words(flag)),
  ),
  row.marks.map((mark) => h("span.mark", { title: `${mark}: ${MARKS[mark]}` }, mark)),
];
/** For where the names may not fit. */
export const flagSign = (row) =>
  row.flags.length > 0 &&
  h("span.flagged.sign", { title: `Flagged: ${row.flags.map(words).join(", ")}` }, "⚑");
/** A long id gives way in its middle, since its end is what tells it from its neighbours. */
export const taskName = (id) =>
  h(
    "span.name",
    { title: id },
    h("span", [...id].slice(0, -10).join("")),
    h("span", [...id].slice(-10).join("")),
  );
export const figure = (label, value, ...below) =>
  h(
    ".figure",
    h(".label", label),
    h(".value", value),
    below.map((part) => h(".below", part)),
  );
export const panel = (title, ...parts) => h("section.panel", h("h2", title), parts);
export const nothing = (text) => h("p.nothing", text);
export const warnings = (texts) =>
  texts.length > 0 &&
  h(
    "ul.warnings",
    texts.map((text) => h("li", text)),
  );
const asText = (value) =>
  typeof value !== "object" || value === null
    ? String(value ?? "")
    : (Array.isArray(value) ? value : Object.entries(value).map((pair) => pair.join(": "))).join("\n");
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.map(([name, value]) => asText(value) && [h("dt", name), h("dd", asText(value))]),
  );

export const bar = (fraction, kind = "bad") =>
  h(".track", h(`.fill.${kind}`, { style: { width: share(fraction) } }));

const interval = ({ value, low, high }) =>
  h(
    ".track.interval",
    h(".fill", { style: { left: share(low), width: share(high - low) } }),
    h(".point", { style: { left: share(value) } }),
  );

/** The figures that figures.py worked out and worded. */
export const figuresView = (figures) =>
  h(
    ".figures",
    figures.map(({ label, value, unit, estimate, below }) =>
      figure(
        label,
        [value, unit && h("small", ` ${unit}`)],
        ...[estimate && interval(estimate), ...below].filter(Boolean),
      ),
    ),
  );

/** A panel of lines, of which a long list shows the first few. */
export function listPanel(title, items, line, few = 8) {
  const draw = (open) => h(".bars", (open ? items : items.slice(0, few)).map(line));
  return (
    items.length > 0 &&
    panel(title, items.length > few ? folded(draw, `Show all ${count(items.length)}`, title) : draw(true))
  );
}

/** Enter and ↓ hand the keyboard back to the page. So does Esc, which also ends the search. */
export function searchBox(label, value, changed, entered) {
  const input = h("input", {
    type: "search",
    id: "search",
    placeholder: label,
    "aria-label": label,
    value,
    autocomplete: "off",
  });
  input.addEventListener("input", () => changed(input.value));
  input.addEventListener("keydown", (event) => {
    if (event.isComposing || !["Escape", "Enter", "ArrowDown"].includes(event.key)) return;
    event.preventDefault();
    input.blur();
    if (event.key === "Escape") changed((input.value = ""));
    if (event.key === "Enter") entered?.();
  });
  return input;
}

// Context size, cache hits and cost by step, with compactions marked.

import { h, refill, share, svg } from "./dom.js";
import { compact, count, roundedUp, usd } from "./format.js";
import { stepHas } from "./steps.js";

export function contextChart(allSteps, choose) {
  const steps = allSteps.slice(1);
  if (steps.length < 2 || !steps.some((step) => step.context)) return null;
  const highest = (key) => steps.reduce((most, step) => Math.max(most, step[key] ?? 0), 0);
  const priced = highest("spent") > 0;
  // A compaction comes before the call that would have been too large, so no step has that size.
  const sizeBefore = (step) => step.items.find((item) => item.kind === "compaction")?.before ?? 0;
  const peak = steps.reduce((most, step) => Math.max(most, sizeBefore(step)), highest("context"));
  const tops = { context: roundedUp(peak), spent: roundedUp(highest("spent")) };
  const across = (number) => Math.min(1, (number - 1) / (steps.length - 1));
  const at = (number, value, top) => `${across(number) * 1000},${100 - (value / top) * 100}`;
  const points = (key, top) =>
    steps
      .filter((step) => step[key] !== null)
      .flatMap((step) => [
        at(step.number, step[key], top),
        ...(key === "context" && sizeBefore(step) ? [at(step.number + 0.5, sizeBefore(step), top)] : []),
      ])
      .join(" ");
  const area = (key) => [
    svg(`polygon.${key}`, { points: `0,100 ${points(key, tops.context)} 1000,100` }),
    svg(`polyline.${key}`, { points: points(key, tops.context) }),
  ];
  const compactions = steps.filter((step) => stepHas(step, "compaction"));
  const cursor = h(".cursor", { hidden: "" });
  const readout = h("span.end");

  function point(step) {
    cursor.hidden = !step;
    if (!step) return refill(readout);
    cursor.style.left = share(across(step.number));
    const cost = priced ? `, ${usd(step.spent)} so far` : "";
    refill(
      readout,
      `Step ${step.number}: ${count(step.context)} tokens, ${count(step.cached)} cached${cost}`,
      sizeBefore(step) > 0 && `; compacted at ${count(sizeBefore(step))}`,
    );
  }

  function under(event) {
    const { left, width } = plot.getBoundingClientRect();
    const index = Math.round(((event.clientX - left) / width) * (steps.length - 1));
    return steps[Math.max(0, Math.min(steps.length - 1, index))];
  }

  const summary = `Context peaks at ${count(peak)} tokens. Compactions: ${compactions.length}.`;
  const plot = h(
    ".plot",
    {
      pointermove: (event) => point(under(event)),
      pointerleave: () => point(null),
      click: (event) => choose(under(event).number),
    },
    svg(
      "svg",
      { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img", "aria-label": summary },
      [0, 50, 100].map((y) => svg("line", { x1: 0, x2: 1000, y1: y, y2: y })),
      area("context"),
      area("cached"),
      priced && svg("polyline.spent", { points: points("spent", tops.spent) }),
    ),
    compactions.map((step) =>
      h(".cut", {
        title: `Compacted at ${count(sizeBefore(step))} tokens, after step ${step.number}`,
        style: { left: share(across(step.number + 0.5)) },
      }),
    ),
    cursor,
  );
  const axis = (side, top, show) =>
    h(
      `.axis.${side}`,
      [top, top / 2, 0].map((value) => h("span", show(value))),
    );
  const stride = Math.ceil(roundedUp(steps.length / 8, [1, 2, 5]));
  const ticks = new Set([1, ...steps.map((step) => step.number).filter((number) => number % stride === 0)]);
  const legend = (kind, name) => h(`span.legend.${kind}`, name);
  return h(
    "section.panel.chart",
    h(
      "header",
      legend("context", "Context"),
      legend("cached", "Cache hits"),
      priced && legend("spent", "Cost so far"),
      compactions.length > 0 && legend("compacted", "Compaction"),
      readout,
    ),
    axis("left", tops.context, compact),
    plot,
    priced && axis("right", tops.spent, usd),
    h(
      ".ticks",
      [...ticks].map((number) => h("span", { style: { left: share(across(number)) } }, count(number))),
    ),
  );
}

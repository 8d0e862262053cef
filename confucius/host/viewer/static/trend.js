// A training run over time: small charts by the weights' version, which share one cursor.

import { h, refill, share, svg } from "./dom.js";
import { compact, count, decimal, percent, plural, roundedUp, usd, words } from "./format.js";

const series = (name, key) => ({ name, value: (point) => point[key] });
const seriesIn = (points, key) =>
  [...new Set(points.flatMap((point) => Object.keys(point[key])))].map((name) => ({
    name: words(name),
    value: (point) => point[key][name] ?? null,
  }));

function chartsOf(points) {
  const shaped = points.some((point) => point.reward !== point.base_reward);
  const judged = points.some((point) => point.reward_cost !== 0 && point.reward_cost !== null);
  const flags = seriesIn(points, "flags");
  const charts = [
    ["Reward", decimal, [series("mean", "reward"), shaped && series("base", "base_reward")]],
    ["Flagged rollouts", percent, flags.length ? flags : [series("any flag", "flagged")]],
    ["Parts of the reward", decimal, seriesIn(points, "reward_parts")],
    ["Groups with no signal", percent, [series("all rewards equal", "no_signal")]],
    ["Steps", compact, [series("mean", "steps")]],
    ["Output tokens", compact, [series("mean", "output_tokens")]],
    ["Cost of a rollout", usd, [series("model", "cost"), judged && series("judges", "reward_cost")]],
    ["Slips and faults", percent, [series("slipped", "slips"), series("no reward", "faults")]],
  ];
  return charts
    .map(([title, show, lines]) => ({ title, show, lines: lines.filter(Boolean) }))
    .filter(({ lines }) => lines.length);
}

export const versionName = ({ version, last_version: last }) =>
  version === last ? version : `${version} to ${last}`;

function lineChart({ title, show, lines }, points, hover, choose) {
  const known = lines.flatMap((line) => points.map(line.value)).filter((value) => value !== null);
  const [least, most] = [Math.min(0, ...known), Math.max(0, ...known)];
  const bottom = least < 0 ? -roundedUp(-least) : 0;
  const top = most > 0 || !bottom ? roundedUp(most) : 0;
  const across = (index) => index / (points.length - 1);
  const down = (value) => (top - value) / (top - bottom);
  const middle = top && bottom ? 0 : (top + bottom) / 2;
  const middleFits = Math.abs(down(middle) - 0.5) < 0.35;
  // A version without the figure is a gap. "h0" draws a dot, so one between two gaps still shows.
  const path = (values) =>
    values
      .map((value, index) => {
        const joined = (values[index - 1] ?? null) !== null;
        return value === null ? "" : `${joined ? "L" : "M"}${across(index) * 1000},${down(value) * 100}h0`;
      })
      .join("");
  function under({ clientX }) {
    const { left, width } = plot.getBoundingClientRect();
    return Math.max(
      0,
      Math.min(points.length - 1, Math.round(((clientX - left) / width) * (points.length - 1))),
    );
  }
  const story = (line) =>
    `${line.name} from ${show(line.value(points[0]))} to ${show(line.value(points.at(-1)))}`;
  const [marker, legend] = [h(""), h(".legends")];
  const plot = h(
    ".plot",
    {
      pointermove: (event) => hover(under(event)),
      pointerleave: () => hover(null),
      click: (event) => choose(points[under(event)]),
    },
    svg(
      "svg",
      { viewBox: "0 0 1000 100", preserveAspectRatio: "none", role: "img" },
      { "aria-label": `${title}: ${lines.map(story).join("; ")}` },
      [top, middle, bottom].map((value) =>
        svg("line", { x1: 0, x2: 1000, y1: down(value) * 100, y2: down(value) * 100 }),
      ),
      lines
        .map((line, number) => svg(`path.hue${number % 6}`, { d: path(points.map(line.value)) }))
        .reverse(),
    ),
    known.length ? marker : h(".unknown", "unknown"),
  );

  function point(index, pointed) {
    const values = lines.map((line) => line.value(points[index]));
    const left = share(across(index));
    const dot = (value, number) =>
      value !== null && h(`.spot.hue${number % 6}`, { style: { left, top: share(down(value)) } });
    refill(marker, pointed && h(".cursor", { style: { left } }), values.map(dot).reverse());
    refill(
      legend,
      lines.map(({ name }, number) =>
        h(`span.legend.hue${number % 6}`, `${name} `, h("strong", show(values[number]))),
      ),
    );
  }

  const longest = Math.max(...points.map(({ version }) => version.length));
  const stride = Math.ceil(roundedUp(points.length / (longest > 4 ? 2 : 5), [1, 2, 5]));
  const tick = ({ version }, index) =>
    ((points.length - 1 - index) % stride === 0 || (!index && (points.length - 1) % stride > stride * 0.7)) &&
    h("span", { style: { left: share(across(index)) } }, version);
  const label = (value) => h("span", { style: { top: share(down(value)) } }, show(value).replace(".0%", "%"));
  const element = h(
    "figure.trend",
    h("figcaption", h("h3", title), legend),
    h(
      ".levels",
      known.length > 0 && [top, bottom, middle].filter((value) => value !== middle || middleFits).map(label),
    ),
    plot,
    h(".ticks", points.map(tick)),
  );
  return { element, point };
}

// Where the pointer is outlasts a refresh.
let hovered = null;
addEventListener("hashchange", () => (hovered = null));

/** `choose(point)` is called for the version that the reader clicks. */
export function trendPanel(points, choose) {
  if (points.length < 2) return null;
  const readout = h("span.end");
  const charts = chartsOf(points).map((chart) => lineChart(chart, points, hover, choose));
  function hover(index) {
    const at = (hovered = index) ?? points.length - 1;
    const { rollouts, spanning, groups } = points[at];
    for (const chart of charts) chart.point(at, index !== null);
    refill(
      readout,
      h("strong", `${index === null ? "Latest version" : "Version"}: ${versionName(points[at])}`),
      `${plural(rollouts, "rollout")}, ${plural(groups, "group")}`,
      spanning > 0 && `; ${count(spanning)} went on under a later one`,
    );
  }
  hover(hovered < points.length ? hovered : null);
  return h(
    "section.panel.trends",
    h(
      "header",
      h("h2", "By version of the weights"),
      h("span.muted", "Click a version to list its rollouts"),
      readout,
    ),
    h(
      ".grid",
      charts.map((chart) => chart.element),
    ),
  );
}

// One run: its figures, its course over time, why rollouts failed, and a table of them all.

import { h } from "./dom.js";
import { count, decimal, moment, plural, words } from "./format.js";
import { rolloutListing } from "./listing.js";
import { go, link, place } from "./route.js";
import { trendPanel, versionName } from "./trend.js";
import { badge, bar, facts, figuresView, listPanel, meaningOf, nothing, panel, warnings } from "./widgets.js";

const SHARED_KINDS = { error: "Error", test: "Failing test", patch: "Same patch", fault: "Fault" };
const sharedKey = (group) => `${group.kind} ${group.text}`;

export const aboutRun = (run) =>
  [
    run.model,
    run.source,
    !["single", "none"].includes(run.agent) && `${run.agent} agent`,
    moment(run.created),
  ]
    .filter(Boolean)
    .map((fact) => h("span", fact));

/** Each set of rollouts that a panel counts, by the key that the address has for it. */
function subsetsOf(run) {
  const named = (name) => [
    name,
    { label: words(name), has: (row) => [row.cause, ...row.signs, ...row.flags].includes(name) },
  ];
  function sharing(group) {
    const places = new Map(group.places.map((each) => [each.rollout, each]));
    return [
      sharedKey(group),
      { label: group.text, has: (row) => places.has(row.name), place: (row) => places.get(row.name) },
    ];
  }
  function version(point) {
    const [first, last] = [point.version, point.last_version].map((each) => run.versions.indexOf(each));
    const own = new Set(run.versions.slice(first, last + 1));
    return [
      `version ${point.version}`,
      { label: `version ${versionName(point)}`, has: (row) => own.has(row.version) },
    ];
  }
  return new Map([
    ...Object.keys({ ...run.causes, ...run.signs, ...run.flags }).map(named),
    ...run.shared.map(sharing),
    ...run.trend.map(version),
  ]);
}

export function overviewPage(number, run, signal) {
  const { table, choose, ...listing } = rolloutListing(number, run, subsetsOf(run), signal);
  const chooser = (selector, key, ...parts) =>
    h(
      `button.subset${selector}`,
      { value: key, "aria-pressed": String(place().cause === key), click: () => choose(key) },
      parts,
    );
  const bars = (counts, tone, label = words) =>
    Object.entries(counts).map(([name, size]) =>
      chooser(
        ".bar",
        name,
        h("span", label(name)),
        bar(size / Math.max(...Object.values(counts)), tone(name)),
        h("span.number", count(size)),
      ),
    );
  const causes = bars(run.causes, causeTone);
  const signs = bars(run.signs, () => "bad");
  const flags = bars(
    run.flags,
    () => "warn",
    (flag) => [h("span.flagged", `⚑ ${words(flag)}`), h(".below", meaningOf(flag))],
  );
  const searchLogs = { run: number, page: "logs" };
  const element = h(
    ".page",
    h(
      "header.title",
      h("h1", run.name),
      run.live && badge("running"),
      h("a.end.action", { href: link(searchLogs) }, "Search the logs", h("kbd", "l")),
      h(".about", aboutRun(run)),
    ),
    figuresView(run.figures),
    warnings(run.remarks),
    trendPanel(run.trend, (point) => choose(`version ${point.version}`)),
    run.unread > 0 &&
      h("p.muted.unread", `Still reading ${plural(run.unread, "log")}, which the counts below lack.`),
    listPanel("What failures share", run.shared, (group) => sharedView(number, group, chooser), 5),
    h(
      ".pair",
      panel(
        "Failures by cause",
        causes.length ? h(".bars.causes", causes) : nothing("No rollout has failed."),
      ),
      signs.length > 0 && panel("Unresolved rollouts that", h(".bars", signs)),
    ),
    flags.length > 0 && panel("Flags: suspicious, but not proven", h(".bars.flags", flags)),
    h(".pair", mixedTasks(number, run), repositories(run.repos)),
    h("details.panel.settings", h("summary", "Settings"), facts([...run.provenance, ...run.settings])),
    listing.element,
  );
  const keys = [...listing.keys, ["l", "Search the logs", () => go(searchLogs)]];
  return { element, keys, title: run.name, arrive: table.reveal, refreshed: table.draw, order: table.rows };
}

export const causeTone = (cause) => (cause.startsWith("no reward") ? "warn" : "bad");

function sharedView(number, group, chooser) {
  const [first] = group.places;
  const isFault = group.kind === "fault";
  const notes = [
    SHARED_KINDS[group.kind],
    `in ${plural(group.tasks, "task")}`,
    ["error", "patch"].includes(group.kind) &&
      `${count(group.passed)} of ${count(group.passed_among)} resolved have it too`,
    group.alike > 0 && `${count(group.alike)} more in the same rollouts`,
    h("a", { href: link({ run: number, ...first }) }, first.rollout, first.step && `, step ${first.step}`),
  ];
  return h(
    ".shared",
    chooser(
      ".bar",
      sharedKey(group),
      h("code", group.text),
      bar(group.count / group.among, isFault ? "warn" : "bad"),
      h(
        "span.number",
        h("strong", count(group.count)),
        ` of ${count(group.among)} ${isFault ? "lost" : "unresolved"}`,
      ),
    ),
    h(
      ".about",
      notes.filter(Boolean).map((note) => h("span", note)),
    ),
  );
}

const tallyCells = (name, { resolved, graded }) => [
  h("span", name),
  bar(resolved / graded, "good"),
  h("span.number", `${count(resolved)} / ${count(graded)}`),
];

function repositories(repos) {
  const named = Object.entries(repos).filter(([name]) => name);
  return listPanel("Resolved by repository", named, ([name, tally]) => h(".bar", tallyCells(name, tally)));
}

/** A trainer learns only from tasks whose rollouts earned different rewards. */
function mixedTasks(number, run) {
  const line = ({ task, tally, least, most }) =>
    h(
      "a.bar",
      {
        href: link({ run: number, task }),
        title: `Rewards from ${decimal(least)} to ${decimal(most)}; ${tally.resolved} of ${tally.graded} resolved`,
      },
      tallyCells(task, tally),
    );
  return listPanel("Tasks whose rollouts earned different rewards", run.mixed, line, 5);
}

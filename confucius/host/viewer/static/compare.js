// Two runs side by side, the tasks that flipped, and one such task's two rollouts.

import { h } from "./dom.js";
import { count, plural, words } from "./format.js";
import { rolloutColumn } from "./group.js";
import { aboutRun, causeTone } from "./overview.js";
import { link } from "./route.js";
import { virtualTable } from "./table.js";
import { badge, bar, figuresView, nothing, panel, taskName, warnings } from "./widgets.js";

const runLetter = (number) => h("span.letter", "AB"[number]);

export function comparePage({ runs, comparison }, signal) {
  const { flipped, shared, unshared } = comparison;
  const byTask = runs.map((run) => Map.groupBy(run.rows, (row) => row.task));
  const side = (run, number) => ({
    key: "ab"[number],
    title: [runLetter(number), run.name],
    width: "minmax(250px, 3fr)",
    value: (flip) => (flip.tallies[number].resolved / flip.tallies[number].graded).toFixed(4),
    cell(flip) {
      const { resolved, graded } = flip.tallies[number];
      const cause = byTask[number].get(flip.task).find((row) => row.cause && row.parent === null)?.cause;
      const score = graded === 1 ? badge(resolved ? "resolved" : "unresolved") : `${resolved} of ${graded}`;
      return [score, cause && h("span.muted", words(cause))];
    },
  });
  const table = virtualTable({
    columns: [
      { key: "task", title: "Task", width: "minmax(200px, 4fr)", cell: (flip) => taskName(flip.task) },
      ...runs.map(side),
      {
        key: "change",
        title: "In B",
        width: "96px",
        numeric: true,
        cell: (flip) => (flip.change > 0 ? h("span.plus", "▲ better") : h("span.minus", "▼ worse")),
      },
    ],
    id: (flip) => flip.task,
    href: (flip) => link({ task: flip.task }),
    empty: shared ? "No task flipped." : "The runs have no graded task in common.",
    signal,
  });
  table.show([...flipped].sort((a, b) => a.change - b.change));
  const account = unshared > 0 && `Left out: ${plural(unshared, "task")} that only one run graded.`;
  const causes = [...new Set(runs.flatMap((run) => Object.keys(run.causes)))];
  const most = Math.max(...runs.flatMap((run) => Object.values(run.causes)));
  const element = h(
    ".page",
    pairedView(runs, comparison),
    h(
      ".pair.aligned",
      runs.map((run, number) => runColumn(run, number, causes, most)),
    ),
    h(".tools", h("h2", "Tasks that flipped"), h("span.muted", account)),
    table.element,
  );
  return {
    element,
    keys: table.keys,
    title: runs.map((run) => run.name).join(" and "),
    arrive: table.reveal,
    refreshed: table.draw,
  };
}

/** Each run's own interval can overlap the other's although they differ, so this comes first. */
function pairedView(runs, { word, tone, finding, differences, settings }) {
  const setting = ([name, ...values]) =>
    h(
      "tr",
      h("th", { scope: "row" }, name),
      values.map((value) => h("td", h("code", value))),
    );
  return [
    h(`.verdict.paired.${tone}`, h("strong.cause", word), h("p", finding)),
    figuresView(differences),
    panel(
      "Settings that differ",
      settings.length
        ? h(
            "table.matrix.differing",
            h(
              "tr",
              h("td"),
              runs.map((run, number) => h("th", runLetter(number), run.name)),
            ),
            settings.map(setting),
          )
        : h("p.muted", "None."),
    ),
  ];
}

function runColumn(run, number, causes, most) {
  const line = (cause) =>
    h(
      ".bar",
      h("span", words(cause)),
      bar((run.causes[cause] ?? 0) / most, causeTone(cause)),
      h("span.number", count(run.causes[cause] ?? 0)),
    );
  return h(
    ".column",
    h(
      "header.title",
      h("h1", runLetter(number), h("a", { href: link({ run: number }) }, run.name)),
      h(".about", aboutRun(run)),
    ),
    figuresView(run.figures),
    panel(
      "Failures by cause",
      causes.length ? h(".bars", causes.map(line)) : nothing("No rollout has failed."),
    ),
    h("", warnings(run.remarks)),
  );
}

/** Of each run, the rollout that shows the flip: one that resolved the task, and one that did not. */
export function contrasting({ runs, comparison }, task) {
  const change = comparison.flipped.find((flip) => flip.task === task)?.change ?? 0;
  return runs.map((run, number) => {
    const rows = run.rows.filter((row) => row.task === task && row.parent === null);
    const wanted = change > 0 === (number === 1) ? "resolved" : "unresolved";
    return rows.find((row) => row.outcome === wanted) ?? rows[0];
  });
}

export function taskPage(runs, rows, details) {
  const address = (number, fields) => link({ run: number, rollout: rows[number].name, ...fields });
  const title = (row, number) => [
    runLetter(number),
    h("a", { href: address(number) }, `${runs[number].name} #${row.number}`),
  ];
  const column = (row, number) =>
    rolloutColumn(title(row, number), (fields) => address(number, fields), row, details[number]);
  const element = h(
    ".page.wide",
    h("header.title", h("h1", rows[0].task)),
    h(".pair.aligned", rows.map(column)),
  );
  return {
    element,
    keys: [["a b", "Open A's or B's rollout", (number) => (location.hash = address(number))]],
    title: rows[0].task,
  };
}

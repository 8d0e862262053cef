// What `confucius check` found: which tasks are usable, and why the others are not.

import { h } from "./dom.js";
import { count, words } from "./format.js";
import { aboutRun } from "./overview.js";
import { link } from "./route.js";
import { virtualTable } from "./table.js";
import { badge, figure, taskName } from "./widgets.js";

/** Why a check found a task unusable. Its rollouts alone may all look well. */
export function findingView(run, task) {
  const finding = run.findings?.find((each) => each.task_id === task);
  if (!finding || finding.usable) return null;
  return h(
    ".verdict.bad.finding",
    h("strong.cause", `Unusable: ${words(finding.why)}`),
    h("p", finding.detail),
  );
}

export function checkPage(number, run, signal) {
  const findings = new Map(run.findings.map((each) => [each.task_id, each]));
  const tasks = [...new Set([...findings.keys(), ...run.rows.map((row) => row.task)])].map((task) => {
    const { usable, why, detail = "" } = findings.get(task) ?? { why: "no finding yet" };
    return { task, usable, detail, finding: usable ? "usable" : words(why) };
  });
  const table = virtualTable({
    columns: [
      { key: "task", title: "Task", width: "minmax(240px, 3fr)", cell: (row) => taskName(row.task) },
      {
        key: "finding",
        title: "Finding",
        width: "160px",
        cell: (row) => badge(row.finding, row.usable === false && "bad"),
      },
      {
        key: "detail",
        title: "Why",
        width: "minmax(200px, 6fr)",
        cell: (row) => h("span", row.detail),
      },
    ],
    id: (row) => row.task,
    href: (row) => link({ run: number, task: row.task }),
    empty: "No task has started yet.",
    signal,
  });
  table.show(tasks.toSorted((a, b) => Boolean(a.usable) - Boolean(b.usable)));
  const byFinding = Map.groupBy(tasks, (row) => row.finding);
  const others = [...byFinding].filter(([finding]) => finding !== "usable");
  const element = h(
    ".page",
    h(
      "header.title",
      h("h1", run.name),
      run.live && badge("running"),
      h(".about", aboutRun({ ...run, model: "a check of tasks", agent: "single" })),
    ),
    h(
      ".figures",
      figure("usable", [
        count(byFinding.get("usable")?.length ?? 0),
        h("small", ` of ${count(tasks.length)} tasks`),
      ]),
      others.map(([finding, rows]) => figure(finding, count(rows.length))),
    ),
    table.element,
  );
  return { element, keys: table.keys, title: run.name, arrive: table.reveal, refreshed: table.draw };
}

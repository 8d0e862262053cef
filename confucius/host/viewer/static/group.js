// Rollouts of one task side by side: what sets them apart, then each one's verdict, patch and steps.

import { findingView } from "./check.js";
import { diffStat, parseDiff } from "./diff.js";
import { h } from "./dom.js";
import { count, decimal, plural, words } from "./format.js";
import { flagsView, rewardView, testsSummary } from "./reward.js";
import { patchView, spending, verdictView } from "./rollout.js";
import { link } from "./route.js";
import { endView, stepHeadline, stepView } from "./steps.js";
import { badge, flagSign, marks, panel, warnings } from "./widgets.js";

export const MOST_COLUMNS = 32;

/** The task's rollouts, best and worst in turn, so that neighbours differ. Of too many, the middle ones are left out. */
export function groupOf(run, task) {
  const rows = run.rows.filter((row) => row.task === task).sort((a, b) => a.number - b.number);
  const ranked = rows.filter((row) => typeof row.reward === "number");
  const others = rows.filter((row) => !ranked.includes(row));
  const inTurn = [];
  for (let sign = -1; ranked.length; sign = -sign) {
    inTurn.push(ranked.sort((a, b) => sign * (a.reward - b.reward) || a.number - b.number).shift());
  }
  return [...inTurn, ...others].slice(0, MOST_COLUMNS);
}

/** `title` is the heading's content, and `address(fields)` leads to a place on the rollout's own page. */
export function rolloutColumn(title, address, row, detail) {
  const { transcript } = detail;
  return h(
    ".column",
    h(
      "header.title.stays",
      h("h2", title),
      badge(row.outcome),
      typeof row.reward === "number" && h("span.muted", `reward ${decimal(row.reward)}`),
      flagSign(row),
    ),
    h(
      ".content.verdicts",
      h(
        ".title",
        h(
          ".about",
          spending(row).map((text) => h("span", text)),
        ),
        marks(row),
      ),
      verdictView(row, detail),
      rewardView(detail.result),
      flagsView(detail.result, address),
      warnings(transcript.problems),
    ),
    h(".content", h("h2", "Patch"), patchView(row, detail.patch)),
    h(
      ".content",
      h("h2", "Steps"),
      h(
        ".steps",
        transcript.steps
          .slice(detail.team ? 0 : 1)
          .map((step) => stepView(step, address({ step: step.number }), row)),
      ),
      endView(transcript.end),
    ),
  );
}

/** The first step at which the rollouts did not all do the same, or null. */
function partingStep(details) {
  const action = (step) =>
    step && JSON.stringify(step.items.filter((item) => item.input).map((item) => item.input));
  const longest = Math.max(...details.map((detail) => detail.transcript.steps.length));
  for (let number = 1; number < longest; number++) {
    if (new Set(details.map((detail) => action(detail.transcript.steps[number]))).size > 1) return number;
  }
  return null;
}

function differences(rows, details, address) {
  const patches = details.map(({ patch }) => (patch ? parseDiff(patch) : []));
  const paths = [...new Set(patches.flat().map((file) => file.path))].sort();
  const parting = partingStep(details);
  const models = new Set(details.map(({ result }) => result?.model));
  function change(path, index) {
    const file = patches[index].find((each) => each.path === path);
    return file ? h("span.stat", diffStat([file])) : h("span.muted", "unchanged");
  }
  function partingCall(row, index) {
    const step = details[index].transcript.steps[parting];
    return step
      ? h("a", { href: address(row, { step: parting }) }, h("code", stepHeadline(step)))
      : "had ended";
  }
  const lines = [
    ["Reward", (row) => h("strong", decimal(row.reward))],
    rows.some((row) => row.reward !== row.base_reward) && ["Base reward", (row) => decimal(row.base_reward)],
    rows.some((row) => row.version !== rows[0].version) && ["Version", (row) => row.version],
    models.size > 1 && ["Model", (_, index) => details[index].result?.model],
    ["Why", (row, index) => words(row.cause || details[index].result?.verdict || row.outcome)],
    ["Tests", (_, index) => testsSummary(details[index].result) || "–"],
    rows.some((row) => row.marks.length || row.flags.length) && ["Marks", marks],
    rows.some((row) => row.signs.length) && ["The log shows", (row) => row.signs.join("; ")],
    ["Steps", (row) => count(row.steps)],
    parting && [`They part at step ${parting}`, partingCall],
    ...paths.slice(0, 40).map((path) => [h("code", path), (_, index) => change(path, index)]),
  ];
  const line = ([name, cell]) =>
    h(
      "tr",
      h("th", { scope: "row" }, name),
      rows.map((row, index) => h("td", cell(row, index))),
    );
  const heading = (row) =>
    h(
      "th",
      h("a", { href: address(row) }, `#${row.number}`),
      row.parent !== null && h("span.muted", ` fork of #${row.parent}`),
    );
  return panel(
    "What differs",
    h(".group", h("table.matrix", h("tr", h("td"), rows.map(heading)), lines.filter(Boolean).map(line))),
    paths.length > 40 && h("p.muted", `and ${plural(paths.length - 40, "more file")}`),
  );
}

export function groupPage(number, run, rows, details) {
  const { task } = rows[0];
  const address = (row, fields) => link({ run: number, rollout: row.name, ...fields });
  const all = run.rows.filter((row) => row.task === task);
  const resolved = `${count(all.filter((row) => row.outcome === "resolved").length)} of ${plural(all.length, "rollout")} resolved it`;
  const column = (row, index) =>
    rolloutColumn(
      h("a", { href: address(row) }, `#${row.number}`),
      (fields) => address(row, fields),
      row,
      details[index],
    );
  const element = h(
    ".page.wide",
    h(
      "header.title",
      h("h1", task),
      h(
        ".about",
        h("span", resolved),
        all.length > rows.length && h("span", `the best and worst ${MOST_COLUMNS / 2} are shown`),
      ),
    ),
    findingView(run, task),
    differences(rows, details, address),
    h(".pair.aligned.group", rows.map(column)),
  );
  return { element, keys: [], title: task };
}

// One rollout: its verdict, then its steps, patch, tests and details as tabs.

import { contextChart } from "./chart.js";
import { findingView } from "./check.js";
import { diffStat, fileList, parseDiff } from "./diff.js";
import { h } from "./dom.js";
import { familyTree } from "./forks.js";
import { compact, count, decimal, duration, moment, plural, usd, words } from "./format.js";
import { flagsView, rewardView, testsSummary } from "./reward.js";
import { amend, go, link, place } from "./route.js";
import { candidatesView, checksNote, checksView, patchOfTurn, teamLanes, turnList } from "./team.js";
import { verbatim } from "./text.js";
import { transcriptView } from "./transcript.js";
import { badge, facts, figure, marks, nothing, panel, tone, warnings } from "./widgets.js";

const STICKY_HEIGHT = 108;

export function rolloutPage(number, run, row, detail, signal) {
  const { team } = detail;
  const here = { run: number, rollout: row.name };
  const turn = team?.turns.find((each) => each.name === place().turn);
  const { transcript } = turn ?? detail;
  const steps = transcriptView(transcript, row, link({ ...here, turn: turn?.name }), signal);
  const shown = team ? patchOfTurn(team, turn, detail.patch) : detail;
  const candidate = team?.candidates.find((each) => each.name === turn?.candidate);
  // The task's own tests are run only on the candidate that was chosen.
  const isGraded = !turn?.candidate || candidate?.won;
  const tabs = [
    {
      key: "steps",
      title: team && !turn ? "Progress" : ["Steps", h("span.muted", count(transcript.steps.length - 1))],
      view: () => [steps.element, !turn && closingView(row, detail)],
    },
    {
      key: "patch",
      title: ["Patch", shown.patch && diffStat(parseDiff(shown.patch))],
      view: () => [shown.heading, patchView(row, shown.patch, place())],
    },
    {
      key: "tests",
      title: ["Tests", isGraded ? testsNote(detail) : checksNote(candidate)],
      view: () => [
        turn?.candidate && checksView(candidate),
        isGraded && [turn && h("h2", "The grade of the team's patch"), testsView(detail)],
      ],
    },
    { key: "details", title: "Details", view: () => detailsView(row, detail.result, transcript.start) },
    team && {
      key: "candidates",
      title: ["Candidates", h("span.muted", team.candidates.length)],
      view: () => candidatesView(team),
    },
  ].filter(Boolean);
  const buttons = tabs.map((tab) =>
    h("button", { role: "tab", id: `tab-${tab.key}`, click: () => open(tab) }, tab.title),
  );
  const finder = h("span.end", steps.search);
  const content = h(".panels");
  const scrolls = new Map();
  let opened;

  function open(tab) {
    if (tab === opened) return;
    if (opened === tabs[0]) steps.leave(!detail.result);
    scrolls.set(opened, scrollY);
    opened = tab;
    amend({ tab: tab === tabs[0] ? "" : tab.key });
    buttons.forEach((button, index) => (button.ariaSelected = tabs[index] === tab));
    finder.hidden = tab !== tabs[0];
    // Steps that were taken out of the page would forget their heights.
    tab.drawn ??= content.appendChild(h(".content", { role: "tabpanel" }, tab.view()));
    for (const each of content.children) each.hidden = each !== tab.drawn;
    if (!content.isConnected) return;
    // A tab opens where the reader left it, or else at its top.
    const top = content.getBoundingClientRect().top + scrollY - STICKY_HEIGHT;
    scrollTo(0, scrolls.get(tab) ?? Math.min(scrollY, top));
    if (tab === tabs[0] && (!scrolls.has(tab) || place().step === "end")) steps.arrive();
  }

  const inSteps = (action) => (argument) => (open(tabs[0]), action(argument));
  steps.outline.addEventListener("click", () => open(tabs[0]), { capture: true });
  open(tabs.find((tab) => tab.key === place().tab) ?? tabs[0]);

  const family = run.rows.filter((each) => each.task === row.task);
  const element = h(
    ".page.split",
    h(
      "aside.side",
      family.length > 1 && familyTree(number, family, row.name),
      team && turnList(team, here, turn),
      (!team || turn) && [h("h2", "Steps"), steps.outline],
    ),
    h(
      ".main",
      h(
        "header.title",
        h("h1", row.task, h("span.muted", ` #${row.number}`)),
        badge(row.outcome),
        marks(row),
        h(".about", aboutRollout(number, family, row, detail)),
      ),
      findingView(run, row.task),
      verdictView(row, detail),
      rewardView(detail.result),
      flagsView(detail.result, (fields) => link({ ...here, ...fields })),
      warnings([...transcript.problems, ...(team?.problems ?? [])]),
      team && teamLanes(team, here, turn),
      contextChart(transcript.steps, inSteps(steps.goTo)),
      h(".tabs", h("span", { role: "tablist" }, buttons), finder),
      content,
    ),
  );
  const keys = [
    ...steps.keys.map(([names, what, action, when]) => [names, what, inSteps(action), when]),
    ["1 2 3 4", "Steps, patch, tests or details", (index) => open(tabs[index])],
    team && ["5", "Candidates", () => open(tabs[4])],
    team && [
      "J K",
      "Next or previous turn",
      (back) => go({ ...here, turn: team.turns[team.turns.indexOf(turn) + (back ? -1 : 1)]?.name }),
    ],
    family.length > 1 && [
      "a",
      "All rollouts of this task, side by side",
      () => go({ run: number, task: row.task }),
    ],
    family.length > 1 && [
      "n",
      "Next rollout of this task",
      () => go({ run: number, rollout: family[(family.indexOf(row) + 1) % family.length].name }),
    ],
  ];
  return {
    element,
    keys,
    title: `${row.task} #${row.number}`,
    arrive() {
      element.querySelector(".family [aria-current]")?.scrollIntoView({ block: "nearest" });
      if (opened === tabs[0]) steps.arrive();
      else content.querySelector(".cited")?.scrollIntoView({ block: "center" });
    },
    refreshed: steps.refreshed,
  };
}

function testsNote({ result, failing_tests: failing }) {
  const tone = failing.length ? "span.minus" : "span.muted";
  if (testsSummary(result)) return h(tone, testsSummary(result));
  return failing.length > 0 && h(tone, `${count(failing.length)} failing`);
}

/** What a rollout took. Of the unknown figures, only the cost is worth naming. */
export const spending = (row) =>
  [
    row.steps !== null && plural(row.steps, "step"),
    row.tokens > 0 && `${compact(row.tokens)} tokens`,
    row.cost === null ? "cost unknown" : usd(row.cost),
    typeof row.seconds === "number" && duration(row.seconds),
  ].filter(Boolean);

function aboutRollout(number, family, row, { result }) {
  const parent = family.find((each) => each.number === row.parent);
  const parts = [
    result?.model,
    result?.weights_version && `weights ${result.weights_version}`,
    ...spending(row),
    result?.slips > 0 && plural(result.slips, "slip"),
    ...row.signs.filter((sign) => sign !== "none of these"),
    row.reward > 0 && row.reward < 1 && !result.reward_function && `reward ${decimal(row.reward)}`,
    parent &&
      h(
        "a",
        { href: link({ run: number, rollout: parent.name, step: row.fork_step }) },
        `forked from #${row.parent} at step ${row.fork_step}`,
      ),
  ];
  return parts.filter(Boolean).map((part) => h("span", part));
}

export function verdictView(row, { result, failing_tests: failing }) {
  if (!result) {
    const why =
      row.outcome === "stopped" ? "Its launcher ended before it did. Last seen" : "Not finished. Now";
    return h(`.verdict.${tone(row.outcome)}`, h("p", h("strong", `${why}: `), h("code", row.doing)));
  }
  if (!row.cause && !result.disagreement) return null;
  const title = result.disagreement
    ? `Officially ${row.outcome}, but the strict verdict is ${decimal(result.base_reward)}`
    : words(row.cause);
  return h(
    `.verdict.${result.disagreement ? "warn" : tone(row.outcome)}`,
    h("strong.cause", title),
    [result.status !== "finished" && result.detail, result.verdict_detail]
      .filter(Boolean)
      .map((text) => h("p", text)),
    failing.slice(0, 3).map((test) => h("code.test", test)),
    failing.length > 3 && h("p.muted", `and ${count(failing.length - 3)} more`),
  );
}

/** The verdict again, below the last step, where a reader who follows the rollout is. */
const closingView = (row, { result }) =>
  h(
    `.closing.${tone(row.outcome)}`,
    badge(row.outcome),
    row.doing && h("code", row.doing),
    typeof row.reward === "number" && h("strong", `Reward ${decimal(row.reward)}`),
    row.reward === null && row.base_reward !== null && h("strong", "No reward"),
    row.cause && h("span", words(row.cause)),
    testsSummary(result) && h("span.muted", `Tests: ${testsSummary(result)}`),
    marks(row),
  );

export function patchView(row, patch, cited) {
  if (patch) return fileList(patch, cited);
  if (patch === "") return nothing("The patch is empty: no file was changed.");
  return nothing(
    row.outcome === "running" ? "The patch is collected when the rollout ends." : "There is no patch file.",
  );
}

function testsView({ result, failing_tests: failing, undone, test_output: output }) {
  const list = (title, names) =>
    names.length > 0 && panel(title, verbatim("pre.names", names.join("\n"), 60));
  const graded = result && result.resolved !== null;
  return [
    typeof result?.tests_fixed === "number" &&
      h(
        ".figures",
        figure(
          "Fixed",
          [count(result.tests_fixed), h("small", ` of ${count(result.tests_to_fix)}`)],
          "Failed before the patch, and must pass",
        ),
        figure("Broken", count(result.tests_broken), "Passed before the patch, and no longer do"),
      ),
    !graded && nothing("This rollout has no grade."),
    graded &&
      !failing.length &&
      nothing(
        result.base_reward >= 1
          ? "All the task's tests pass."
          : `No test is named as failing: ${words(result.verdict)}.`,
      ),
    list("Failing tests", failing),
    list("Changes that the strict verdict left out", undone),
    output.map(([name, text]) =>
      h(".call", h(".caption", h("span.path", name)), verbatim("pre.output", text, 120)),
    ),
  ];
}

function detailsView(row, result, start) {
  const { tokens, started, ...stored } = result ?? {};
  // A result stores a zero for some figures that nobody knows.
  const { steps, cost, seconds } = row;
  const fields = {
    ...stored,
    steps: steps ?? "unknown",
    cost: cost ?? "unknown",
    seconds: result && (seconds ?? "unknown"),
  };
  for (const shownElsewhere of ["failing_tests", "flag_evidence", "reward_detail", "version"])
    delete fields[shownElsewhere];
  const pairs = [
    ["folder", `rollouts/${row.name}`],
    ["started", started ? moment(started) : null],
    ...Object.entries(fields),
    ...Object.entries(tokens ?? {}).map(([kind, size]) => [
      `${kind} tokens`,
      row.tokens === null ? "unknown" : count(size),
    ]),
    ["repository path", start?.repo],
    ["tools", start?.tools.join(", ")],
  ];
  return [
    panel("Result", facts(pairs)),
    start && panel("System prompt", verbatim("pre.names", start.system, 60)),
  ];
}

// The table of a run's rollouts, with its search and its filters.

import { h, refill } from "./dom.js";
import { branch, inTreeOrder } from "./forks.js";
import { compact, count, decimal, duration, plural, usd, words } from "./format.js";
import { amend, link, place } from "./route.js";
import { virtualTable } from "./table.js";
import { badge, flagSign, marks, searchBox, taskName } from "./widgets.js";

const forkNote = (row) => `fork of #${row.parent} at step ${row.fork_step}`;

function rolloutColumns(rows) {
  const number = (key, title, show, width, minor) => ({
    key,
    title,
    width,
    minor,
    numeric: true,
    cell: (row) => show(row[key]),
  });
  return [
    {
      key: "task",
      title: "Rollout",
      width: "minmax(200px, 4fr)",
      cell: (row) => [branch(row), taskName(row.task), h("span.muted", `#${row.number}`)],
    },
    { key: "outcome", title: "Outcome", width: "140px", cell: (row) => [badge(row.outcome), flagSign(row)] },
    {
      key: "cause",
      title: "Cause",
      width: "minmax(110px, 4fr)",
      cell: (row) => [
        row.parent !== null && h("span.mark", forkNote(row)),
        row.doing ? h("code.muted", row.doing) : row.cause && h("span", words(row.cause)),
        marks(row),
      ],
    },
    rows.some((row) => row.version) && {
      key: "version",
      title: "Version",
      width: "80px",
      cell: (row) => h("span", row.version),
    },
    rows.some((row) => row.reward !== row.base_reward || row.reward % 1) &&
      number("reward", "Reward", decimal, "84px"),
    number("steps", "Steps", count, "68px"),
    number("tokens", "Tokens", compact, "80px", true),
    number("cost", "Cost", usd, "80px"),
    number("seconds", "Time", duration, "100px", true),
  ].filter(Boolean);
}

/** A term finds any part of an id, but only the start of a word: "resolved" must not find "unresolved". */
function rowMatches(row, term) {
  if (/^#\d+$/.test(term)) return term === `#${row.number}`;
  const said = [
    row.outcome,
    row.cause,
    row.doing,
    ...row.flags,
    ...row.marks,
    row.parent !== null && forkNote(row),
  ];
  row.ids ??= words(`${row.task} ${row.name} ${row.repo ?? ""}`.toLowerCase());
  row.said ??= words(` ${said.filter(Boolean).join(" ")}`.toLowerCase());
  return row.ids.includes(term) || row.said.includes(` ${term}`);
}

const hasOutcome = (row, outcome) =>
  !outcome || (outcome === "flagged" ? row.flags.length > 0 : row.outcome === outcome);

/**
 * The address's `cause` names one of `subsets`, which are what the panels above the table count:
 * {label, has(row), place(row)}. With `place`, a row leads to that step.
 */
export function rolloutListing(number, run, subsets, signal) {
  const all = inTreeOrder(run.rows);
  const subset = () => subsets.get(place().cause);
  const table = virtualTable({
    columns: rolloutColumns(all),
    id: (row) => row.name,
    href: (row) => link({ run: number, rollout: row.name, ...subset()?.place?.(row) }),
    empty: all.length ? "No rollout matches." : "No rollout has started yet.",
    signal,
  });
  const outcomes = ["", ...new Set(all.map((row) => row.outcome).sort())];
  if (all.some((row) => row.flags.length)) outcomes.push("flagged");
  const chip = (outcome) =>
    h(
      "button",
      { id: `show-${outcome}`, value: outcome, click: () => filter({ outcome, cause: "" }) },
      outcome || "all",
      h("span.muted", count(all.filter((row) => hasOutcome(row, outcome)).length)),
    );
  const chips = h(".chips", outcomes.map(chip));
  const causeChip = h("button.chosen", { "aria-pressed": "true", click: () => filter({ cause: "" }) });
  const matching = h("span.muted.matching", { role: "status" });
  const search = searchBox("Search rollouts", place().q, (q) => filter({ q }));
  const element = h(
    ".content.listing",
    h(".tools", search, chips, h(".chips", causeChip), matching),
    table.element,
  );

  function filter(change) {
    amend(change);
    const { q = "", outcome = "", cause = "" } = place();
    const terms = words(q.toLowerCase()).split(/\s+/);
    const { label = words(cause), has = () => !cause } = subset() ?? {};
    // The panels leave forks out, as the report does.
    const rows = all.filter(
      (row) =>
        hasOutcome(row, outcome) &&
        has(row) &&
        !(cause && row.parent !== null) &&
        terms.every((term) => rowMatches(row, term)),
    );
    for (const button of chips.children) button.ariaPressed = !cause && button.value === outcome;
    refill(causeChip, { "aria-label": `Clear the filter: ${label}` }, h("span", label), h("span.muted", "✕"));
    causeChip.hidden = !cause;
    for (const button of document.querySelectorAll("button.subset"))
      button.ariaPressed = button.value === cause;
    matching.textContent =
      rows.length === all.length
        ? plural(all.length, "rollout")
        : `${count(rows.length)} of ${count(all.length)}`;
    table.show(rows.length === all.length ? all : inTreeOrder(rows));
  }

  /** Lists a subset's rollouts, and brings them into view. */
  function choose(cause) {
    filter({ cause, outcome: "", q: (search.value = ""), at: "" });
    element.scrollIntoView();
    table.draw();
  }

  filter({});
  const keys = [
    ...table.keys,
    ["/", "Search the table", () => (search.focus(), search.select())],
    [
      "f",
      "Show the next outcome, or the flagged",
      () => filter({ cause: "", outcome: outcomes[outcomes.indexOf(place().outcome ?? "") + 1] }),
    ],
  ];
  return { element, keys, choose, table };
}

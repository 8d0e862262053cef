// Searching the logs of a whole run.

import { loadMatches, loadRollout, served } from "./data.js";
import { h, refill } from "./dom.js";
import { literally } from "./find.js";
import { count, plural } from "./format.js";
import { amend, link, place } from "./route.js";
import { virtualTable } from "./table.js";
import { badge, flagSign, searchBox, taskName } from "./widgets.js";

const patternFor = (text) => literally(text, text === text.toLowerCase() ? "i" : "");
const PARTS = { text: "reply", changes: "edit", compaction: "message" };

function textsOf(item) {
  if (item.kind !== "call") return [[PARTS[item.kind] ?? item.kind, item.text ?? item.diff]];
  return [...(item.input ?? []).map(([, value]) => ["call", value]), ["output", item.output ?? ""]];
}

/** A saved file has no server, so this does with its transcripts what analysis/search.py does with the logs. */
function firstMatch(rollout, { transcript, team }, pattern) {
  const found = [{ name: "", transcript }, ...(team?.turns ?? [])].flatMap(
    ({ name, transcript: { steps, end } }) =>
      steps.flatMap((step) => {
        const texts = [
          ...step.items.flatMap(textsOf),
          ["notice", step === steps.at(-1) ? (end?.detail ?? "") : ""],
        ];
        const [part, text] = texts.find(([, each]) => pattern.test(each)) ?? [];
        return part ? [{ place: { rollout, step: step.number, turn: name }, part, text }] : [];
      }),
  );
  return found.slice(0, 1).map(({ text, ...match }) => {
    const at = text.search(pattern);
    const start = Math.max(text.lastIndexOf("\n", at) + 1, at - 80);
    return {
      ...match,
      line: text
        .slice(start, start + 240)
        .split("\n")[0]
        .trim(),
      steps: found.length,
    };
  });
}

/** Yields {matches, left} until no rollout is left to search. */
async function* searching(number, run, text) {
  for (let batch = { after: "", left: 1 }; served && batch.left;) {
    yield (batch = await loadMatches(number, text, batch.after));
  }
  for (const rest = served ? [] : run.rows.toSorted((a, b) => (a.name < b.name ? -1 : 1)); rest.length;) {
    const search = async (row) => firstMatch(row.name, await loadRollout(number, row), patternFor(text));
    yield { matches: (await Promise.all(rest.splice(0, 50).map(search))).flat(), left: rest.length };
  }
}

function marked(line, text) {
  const at = line.search(patternFor(text));
  if (at < 0) return line;
  const before = at > 30 ? `…${line.slice(at - 24, at)}` : line.slice(0, at);
  return [before, h("mark", line.slice(at, at + text.length)), line.slice(at + text.length)];
}

// Coming back from a match shows the same list, without another search.
let lastSearch = {};

/** `latest()` is the run as of the last refresh, which does not draw this page again. */
export function searchPage(number, latest, signal) {
  const status = h("span.muted.matching", { role: "status" });
  const box = searchBox(
    "Text in any command, output or reply",
    place().text,
    () => {},
    () => start(box.value),
  );
  let turn = 0;
  const table = virtualTable({
    columns: [
      {
        key: "name",
        title: "Rollout",
        width: "minmax(190px, 2fr)",
        cell: (row) => [taskName(row.task), h("span.muted", `#${row.number}`)],
      },
      {
        key: "outcome",
        title: "Outcome",
        width: "140px",
        cell: (row) => [badge(row.outcome), flagSign(row)],
      },
      {
        key: "line",
        title: "First match",
        width: "minmax(240px, 6fr)",
        cell: (row) => h("code", marked(row.line, place().text)),
      },
      {
        key: "part",
        title: "In",
        width: "150px",
        cell: ({ part, place }) =>
          h("span.muted", `${part}, step ${place.step}`, place.turn && ` of ${place.turn}`),
      },
      {
        key: "steps",
        title: "Steps",
        width: "68px",
        numeric: true,
        minor: true,
        cell: (row) => count(row.steps),
      },
    ],
    id: (row) => row.name,
    href: (row) => link({ run: number, ...row.place, find: place().text }),
    empty: "No match.",
    signal,
  });

  function show({ found, left, among }) {
    const outcomes = [...Map.groupBy(found, (row) => row.outcome)].map(
      ([outcome, rows]) => `${count(rows.length)} ${outcome}`,
    );
    const tally = `${count(found.length)} of ${plural(among, "rollout")}`;
    refill(
      status,
      left
        ? `${tally} so far; ${count(left)} still to search`
        : [tally, found.length > 0 && `: ${outcomes.sort().join(", ")}`],
    );
    table.element.hidden = left > 0 && !found.length;
    table.show(found);
  }

  async function start(text) {
    const [own, run, found] = [++turn, latest(), []];
    const rows = new Map(run.rows.map((row) => [row.name, row]));
    amend({ text, at: "" });
    table.element.hidden = true;
    refill(status, text && "Searching…");
    try {
      for await (const { matches, left } of text ? searching(number, run, text) : []) {
        if (own !== turn || signal.aborted) return;
        for (const match of matches)
          if (rows.has(match.place.rollout)) found.push({ ...rows.get(match.place.rollout), ...match });
        show((lastSearch = { number, text, found, left, among: rows.size }));
      }
    } catch (error) {
      refill(status, h("span.minus", error.message));
    }
  }

  const known = lastSearch.number === number && lastSearch.text === place().text && lastSearch.left === 0;
  if (known) show(lastSearch);
  else start(box.value);
  const element = h(
    ".page.logs",
    h(
      "header.title",
      h("h1", "Search the logs"),
      h(".about", "Enter searches every rollout. Case counts only if you type a capital letter."),
    ),
    h(".tools", box, status),
    table.element,
  );
  const focus = () => (box.focus(), box.select());
  return {
    element,
    keys: [...table.keys, ["/", "Search", focus]],
    title: "Search the logs",
    arrive: () => (box.value ? table.reveal() : focus()),
    order: table.rows,
  };
}

// Draws the page that the address names, and keeps it fresh while the report is served.

import { checkPage } from "./check.js";
import { comparePage, contrasting, taskPage } from "./compare.js";
import { loadIndex, loadRollout, served } from "./data.js";
import { h, refill } from "./dom.js";
import { inTreeOrder } from "./forks.js";
import { groupOf, groupPage } from "./group.js";
import { bindKeys, showHelp } from "./keys.js";
import { overviewPage } from "./overview.js";
import { rememberPosition } from "./position.js";
import { rolloutPage } from "./rollout.js";
import { go, link, place } from "./route.js";
import { searchPage } from "./search.js";
import { restoreTheme, switchTheme } from "./theme.js";
import { learnFlags } from "./widgets.js";

const REFRESH_MS = 2000;
const mainElement = document.getElementById("view");
const connection = h("span.minus", { role: "status" });
// The last table that the reader saw: going back returns to its filters, and [ and ] follow its order.
let lastList = { fields: null, order: null };
let onScreen = { documents: [], life: new AbortController() };
let latestIndex;
let latestTurn = 0;

/** What the address asks for: the documents that it needs, and how to draw them. */
async function resolve(fields, index) {
  const { runs } = index;
  if (runs.length > 1 && fields.task !== undefined && fields.run === undefined) {
    const rows = contrasting(index, fields.task);
    if (!rows.every(Boolean)) throw new Error(`The runs do not both have the task ${fields.task}.`);
    const details = await Promise.all(rows.map((row, number) => loadRollout(number, row)));
    return { documents: details, draw: () => taskPage(runs, rows, details), up: { at: fields.task } };
  }
  if (runs.length > 1 && fields.run === undefined && !fields.rollout) {
    return { documents: [index], draw: (signal) => comparePage(index, signal) };
  }
  const number = Number(fields.run ?? 0);
  const run = runs[number];
  if (!run) throw new Error(`This report has no run ${fields.run}.`);
  if (fields.task !== undefined) {
    const rows = groupOf(run, fields.task);
    if (!rows.length) throw new Error(`${run.name} has no task ${fields.task}.`);
    const details = await Promise.all(rows.map((row) => loadRollout(number, row)));
    const draw = () => groupPage(number, run, rows, details);
    return {
      number,
      documents: [rows.length, ...details],
      draw,
      up: { run: number, at: run.findings ? fields.task : rows[0].name },
    };
  }
  if (fields.page === "logs" && !fields.rollout) {
    const draw = (signal) => searchPage(number, () => latestIndex.runs[number], signal);
    return { number, documents: [], draw, up: { run: number }, isList: true };
  }
  const listPage = run.findings ? checkPage : overviewPage;
  if (!fields.rollout) return { number, documents: [index], draw: (signal) => listPage(number, run, signal) };
  const row = run.rows.find((each) => each.name === fields.rollout);
  if (!row) throw new Error(`${run.name} has no rollout ${fields.rollout}.`);
  const detail = await loadRollout(number, row);
  const family = JSON.stringify(
    run.rows.filter((each) => each.task === row.task).map((each) => [each.name, each.outcome]),
  );
  const draw = (signal) => rolloutPage(number, run, row, detail, signal);
  const up = { run: number, at: row.name };
  return { number, row, documents: [detail, family, row.doing, row.outcome], draw, up };
}

async function render(refreshing) {
  const turn = refreshing ? latestTurn : ++latestTurn;
  let index = latestIndex,
    route;
  try {
    if (refreshing || !index) index = latestIndex = await loadIndex();
    learnFlags(index.flag_meanings);
    route = await resolve({ rollout: index.only, ...place() }, index);
  } catch (error) {
    if (refreshing) return void refill(connection, error.message);
    const element = h(
      ".page",
      h("p.nothing", { role: "alert" }, error.message, " ", h("a", { href: "#" }, "Go to the overview")),
    );
    route = { documents: [], draw: () => ({ element, keys: [], title: "Not found" }), up: {} };
  }
  if (turn !== latestTurn) return;
  refill(connection);
  const unchanged = route.documents.every((each, position) => each === onScreen.documents[position]);
  if (refreshing && unchanged) return;
  // Drawing again would take away what the reader has selected.
  if (refreshing && !getSelection().isCollapsed)
    return void refill(connection, "Paused while text is selected");
  present(index, route, refreshing);
}

function present(index, route, refreshing) {
  const restore = refreshing && rememberPosition(mainElement, Boolean(route.row) && !place().tab);
  onScreen.life.abort();
  const isList = route.isList ?? !route.up;
  onScreen = { documents: route.documents, isList, life: new AbortController() };
  const page = route.draw(onScreen.life.signal);
  if (isList) lastList = { fields: place(), order: page.order, number: route.number };
  const up = route.up && { ...(!isList && lastList.number === route.number && lastList.fields), ...route.up };
  refill(mainElement, page.element);
  document.title = `${page.title} · Confucius`;
  drawBar(index?.runs ?? [], route, up, page.title);
  bindKeys([...page.keys, ...commonKeys(index?.runs ?? [], route, up)]);
  if (restore) return restore(page.refreshed);
  scrollTo(0, 0);
  page.arrive?.();
}

function commonKeys(runs, { number, row }, up) {
  function neighbour(forwards) {
    const rows = (lastList.number === number && lastList.order?.()) || inTreeOrder(runs[number].rows);
    const next = rows[rows.findIndex((each) => each.name === row.name) + (forwards ? 1 : -1)];
    if (next) go({ run: number, rollout: next.name, tab: place().tab });
  }
  return [
    row && ["[ ]", "Previous or next rollout", neighbour],
    up && ["u Escape", "Back to the table", () => go(up)],
    runs.length > 1 && [
      "v",
      "Comparison, run A or run B",
      () => go({ run: number === undefined ? 0 : number ? null : 1 }),
    ],
    ["t", "Light or dark", switchTheme],
    ["?", "This help", showHelp],
  ];
}

function drawBar(runs, route, up, title) {
  const tab = (name, number) =>
    h(
      "a",
      {
        href: link(up && number === route.number ? up : { run: number }),
        "aria-current": number === route.number && "page",
      },
      name,
    );
  refill(
    document.getElementById("bar"),
    h("a.brand", { href: "#" }, "Confucius"),
    h(
      "nav",
      runs.length > 1 && tab("Comparison", undefined),
      runs.map((run, number) => tab(runs.length > 1 ? `${"AB"[number]}: ${run.name}` : run.name, number)),
    ),
    up && h("span.crumb", title),
    h(
      "span.end",
      connection,
      h("button", { id: "theme", click: switchTheme }, "Theme", h("kbd", "t")),
      h("button", { id: "keys", click: showHelp }, "Keys", h("kbd", "?")),
    ),
  );
}

/** A large run takes longer to refresh, so it is refreshed less often, once its logs have all been read. */
const pause = (took) =>
  !document.hidden && !connection.textContent && latestIndex?.runs.some((run) => run.unread)
    ? 50
    : Math.max(REFRESH_MS, 5 * took);

async function keepFresh() {
  const began = performance.now();
  try {
    if (!document.hidden) await render(true);
  } finally {
    setTimeout(keepFresh, pause(performance.now() - began));
  }
}

history.scrollRestoration = "manual";
restoreTheme();
addEventListener("hashchange", (event) => {
  if (onScreen.isList) lastList.fields = place(new URL(event.oldURL));
  render(false);
});
// A link to the present address changes nothing, yet the reader may have scrolled away from its place.
addEventListener("click", (event) => {
  if (!event.defaultPrevented && event.target.closest("a")?.href === location.href) render(false);
});
render(false).then(() => served && setTimeout(keepFresh, pause(0)));

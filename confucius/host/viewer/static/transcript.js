// A log's steps with their outline, and moving among them.

import { h, refill } from "./dom.js";
import { finder } from "./find.js";
import { count, plural } from "./format.js";
import { followEnd, following } from "./position.js";
import { amend, link, place } from "./route.js";
import { endView, stepFailed, stepHas, stepHeadline, stepView } from "./steps.js";
import { nothing, searchBox } from "./widgets.js";

// A step that has not changed keeps its element through a refresh, and so what the reader unfolded.
let drawnSteps = new Map();

export function transcriptView(transcript, row, identity, signal) {
  const steps = transcript.steps.filter((step) => step.number > 0 || step.items.length);
  const { step: _step, find: _find, match: _match, tab: _tab, ...here } = place();
  const earlier = drawnSteps;
  drawnSteps = new Map();
  const entries = steps.map((step) => {
    const href = link({ ...here, step: step.number });
    const key = `${identity} ${step.number} ${step.at} ${step.items.length} ${step.items.filter((item) => "output" in item).length}`;
    const card = earlier.get(key) ?? stepView(step, href, row);
    card.classList.remove("current");
    drawnSteps.set(key, card);
    return { step, card, line: outlineEntry(step, href) };
  });
  const outline = h(
    "nav.outline",
    { "aria-label": "Steps", click: follow },
    entries.map((entry) => entry.line),
  );
  const list = h(
    ".steps",
    { click: follow },
    entries.map((entry) => entry.card),
  );
  const found = h("span.muted", { role: "status" });
  const search = searchBox("Find in steps", place().find, filter, () => nextMatch(false));
  const find = finder(
    entries.map((entry) => entry.card),
    signal,
  );
  let shown = entries,
    current = null,
    matches = [],
    chosen = null;

  function follow(event) {
    if (event.target.matches(".more") && search.value) return showMatches(false);
    const anchor = event.target.closest("a");
    if (!anchor || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    goTo(Number(place(anchor).step));
  }

  /** Shows only the steps that match, from the first match. When the box is cleared, the reader stays there. */
  function filter(wanted) {
    const last = wanted ? null : (chosen ?? matches[0]);
    const height = last && find.heightOf(last);
    amend({ find: wanted, match: "" });
    showMatches(true, last?.card);
    if (matches.length) show(matches[0]);
    else if (last) show(last, height);
  }

  function show(match, height) {
    const entry = entries.find(({ card }) => card === match.card);
    match.startContainer.parentElement?.closest("details")?.setAttribute("open", "");
    amend({ step: entry.step.number });
    mark(entry);
    find.reveal(match, height);
  }

  function showMatches(unfolding, kept) {
    matches = find.search(search.value, unfolding, kept);
    const cards = new Set(matches.map((match) => match.card));
    for (const entry of unfolding ? entries : []) {
      entry.card.hidden = entry.line.hidden = Boolean(search.value) && !cards.has(entry.card);
    }
    shown = entries.filter((entry) => !entry.card.hidden);
    chosen = matches[place().match - 1];
    if (matches.length) find.choose(chosen ?? matches[0]);
    const total = matches.length === 1 ? "1 match" : `${count(matches.length)} matches`;
    refill(
      found,
      search.value && [chosen && `${place().match} of `, `${total} in ${plural(cards.size, "step")}`],
    );
  }

  function nextMatch(backwards) {
    showMatches(true);
    if (!matches.length) return;
    const from = chosen ? matches.indexOf(chosen) : backwards ? 0 : -1;
    amend({ match: ((from + (backwards ? matches.length - 1 : 1)) % matches.length) + 1 });
    showMatches(false);
    chosen.card.focus({ preventScroll: true });
    show(chosen);
  }

  function mark(entry) {
    if (entry === current) return;
    current?.card.classList.remove("current");
    current?.line.removeAttribute("aria-current");
    current = entry;
    entry.card.classList.add("current");
    entry.line.setAttribute("aria-current", "step");
    const top = entry.line.offsetTop - outline.scrollTop;
    if (top < 0 || top > outline.clientHeight - 30) outline.scrollTop += top - outline.clientHeight / 2;
  }

  function visit(entry) {
    if (!entry) return;
    if (entry.card.hidden) endSearch();
    find.stopRevealing();
    amend({ step: entry.step.number });
    mark(entry);
    entry.card.focus({ preventScroll: true });
    entry.card.scrollIntoView();
  }

  const endSearch = () => filter((search.value = ""));
  const goTo = (number) => visit(entries.find((entry) => entry.step.number === number));

  function move(backwards, wanted = () => true) {
    const from = current?.step.number ?? -1;
    const candidates = shown.filter(
      ({ step }) => wanted(step) && (backwards ? step.number < from : step.number > from),
    );
    visit(candidates.at(backwards ? -1 : 0));
  }

  /** Once the reader has scrolled the current step out of sight, the one at the top takes its place. */
  function track() {
    const box = current?.card.getBoundingClientRect();
    if (!list.offsetParent || (box && box.bottom > 100 && box.top < innerHeight)) return;
    let low = 0,
      high = shown.length - 1;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (shown[middle].card.getBoundingClientRect().bottom > 110) high = middle;
      else low = middle + 1;
    }
    if (shown[low] && (current || low > 0)) mark(shown[low]);
  }

  function toggle() {
    const buttons = (state) =>
      (current ?? shown[0])?.card.querySelectorAll(`.more[aria-expanded="${state}"]`) ?? [];
    for (const button of buttons(!buttons(false).length)) button.click();
  }

  addEventListener("scroll", track, { signal, passive: true });
  showMatches(true);
  return {
    outline,
    search: [found, search],
    element: [steps.length ? list : nothing("The log has no steps."), endView(transcript.end)],
    goTo,
    arrive() {
      if (place().step === "end") return followEnd();
      if (place().step) goTo(Number(place().step));
      const match = chosen ?? matches.find(({ card }) => card === current?.card);
      if (match) (find.choose(match), find.reveal(match));
    },
    /** Notes the reader's place in the address, which outlasts a refresh and a reload. */
    leave: (live) => amend({ step: live && following() ? "end" : current?.step.number }),
    refreshed() {
      if (search.value) showMatches(false);
      const entry = entries.find(({ step }) => String(step.number) === place().step);
      if (entry) mark(entry);
      track();
    },
    keys: [
      ["j k", "Next or previous step", move],
      ["g G", "First or last step", (last) => visit(shown.at(-last))],
      ["e E", "Next or previous failed call", (back) => move(back, stepFailed)],
      ["d D", "Next or previous change to a file", (back) => move(back, (step) => stepHas(step, "changes"))],
      ["s S", "Next or previous slip", (back) => move(back, (step) => step.slip)],
      ["c C", "Next or previous compaction", (back) => move(back, (step) => stepHas(step, "compaction"))],
      ["o", "Unfold or fold the step", toggle],
      ["/", "Find in steps", () => (search.focus(), search.select())],
      ["Escape", "End the search", endSearch, () => search.value && !place().tab],
      ["m M", "Next or previous match", nextMatch],
      ["Enter", "Next match, or with no search, unfold", () => (search.value ? nextMatch(false) : toggle())],
    ],
  };
}

function outlineEntry(step, href) {
  return h(
    "a.entry",
    { href, tabindex: -1 },
    h("span.index", step.number || ""),
    h("code.what", stepHeadline(step)),
    stepHas(step, "compaction") && h("span.flag.compacted", { title: "The history was compacted" }, "◆"),
    stepHas(step, "changes") && h("span.flag.plus", { title: "Files changed" }, "±"),
    step.slip && h("span.flag.slipped", { title: "The model slipped" }, "!"),
    stepFailed(step) && h("span.flag.minus", { title: "A call failed" }, "✕"),
  );
}

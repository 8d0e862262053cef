// Finding text in steps: unfolding what hides it, marking it, and going from match to match.

import { foldsIn } from "./fold.js";

const NOT_CONTENT = "header, button, .end";
const BLOCKS = "p, pre, div, .tool, .path, .argument";

export const literally = (text, flags) => new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"), flags);

/** Where `pattern` matches in a card. A match may span inline elements, but not two blocks. */
function rangesIn(card, pattern) {
  const walker = document.createTreeWalker(card, NodeFilter.SHOW_TEXT);
  const pieces = [];
  let text = "",
    block;
  for (let node; (node = walker.nextNode());) {
    if (node.parentElement.closest(NOT_CONTENT)) continue;
    if (block !== (block = node.parentElement.closest(BLOCKS))) text += "\n";
    pieces.push({ node, start: text.length, end: (text += node.data).length });
  }
  let at = 0;
  function boundary(offset, isEnd) {
    while (pieces[at].end < offset + (isEnd ? 0 : 1)) at++;
    return [pieces[at].node, offset - pieces[at].start];
  }
  return [...text.matchAll(pattern)].map((match) => {
    const [startContainer, startOffset] = boundary(match.index, false);
    const [endContainer, endOffset] = boundary(match.index + match[0].length, true);
    return { card, startContainer, startOffset, endContainer, endOffset };
  });
}

function boxOf(match) {
  const range = new Range();
  range.setStart(match.startContainer, match.startOffset);
  range.setEnd(match.endContainer, match.endOffset);
  return range.getBoundingClientRect();
}

export function finder(cards, signal) {
  const [marked, chosen] = [new Highlight(), new Highlight()];
  chosen.priority = 1;
  CSS.highlights?.set("match", marked).set("chosen", chosen);
  const opened = new Set();
  const inSight = new Set();
  let byCard = new Map(),
    frame;
  const stopRevealing = () => cancelAnimationFrame(frame);

  // A browser slows down under many thousands of marks, so only the steps near the screen have theirs.
  function paint() {
    marked.clear();
    for (const card of inSight)
      for (const match of byCard.get(card) ?? []) marked.add(new StaticRange(match));
  }
  const sight = new IntersectionObserver(
    (changes) => {
      for (const { target, isIntersecting } of changes) inSight[isIntersecting ? "add" : "delete"](target);
      paint();
    },
    { rootMargin: "100% 0px" },
  );
  signal.addEventListener("abort", () => sight.disconnect());

  /**
   * Every match of `wanted`, in order.
   * `unfolding` opens what hides one, and closes what only hid an earlier search's, except in `kept`.
   */
  function search(wanted, unfolding, kept) {
    const pattern = wanted && literally(wanted, "gi");
    const holds = (fold) => pattern && fold.text.search(pattern) >= 0;
    for (const fold of unfolding ? opened : []) {
      if (!holds(fold) && opened.delete(fold) && !kept?.contains(fold.element)) fold.set(false);
    }
    for (const card of pattern && unfolding ? cards : []) {
      for (const fold of foldsIn(card)) if (!fold.open && holds(fold)) opened.add(fold) && fold.set(true);
      sight.observe(card);
    }
    byCard = new Map(pattern ? cards.map((card) => [card, rangesIn(card, pattern)]) : []);
    chosen.clear();
    paint();
    return [...byCard.values()].flat();
  }

  function choose(match) {
    chosen.clear();
    chosen.add(new StaticRange(match));
  }

  /** Puts a match at a height on the screen. Steps get their true heights only once they are near it. */
  function reveal(match, height = innerHeight / 2, tries = 3) {
    stopRevealing();
    if (signal.aborted || !match.startContainer.isConnected) return;
    scrollBy(0, boxOf(match).top - height);
    if (tries) frame = requestAnimationFrame(() => reveal(match, height, tries - 1));
  }

  return { search, choose, reveal, stopRevealing, heightOf: (match) => boxOf(match).top };
}

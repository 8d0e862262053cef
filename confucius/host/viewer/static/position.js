// Keeping the reader's place while a live page is drawn again.

import { rememberFolds } from "./fold.js";

const PANES = ".outline, .family, .group";
const pageHeight = () => document.documentElement.scrollHeight;
const atPageEnd = () => scrollY > 0 && scrollY + innerHeight >= pageHeight() - 4;
// A new step gets its true height only after it is drawn, so one scroll to the end is not enough.
let pinned = false,
  pinnedAt = 0;

function pin() {
  scrollTo(0, pageHeight());
  pinnedAt = scrollY;
}

export const following = () => pinned || atPageEnd();

/** Goes to the page's end, and stays there as the page grows. */
export function followEnd() {
  pinned = true;
  pin();
}

new ResizeObserver(() => pinned && pin()).observe(document.body);
addEventListener("scroll", () => (pinned &&= scrollY >= pinnedAt || atPageEnd()), { passive: true });
for (const name of ["pointerdown", "keydown", "hashchange"])
  addEventListener(name, () => (pinned = false), { capture: true });

/** Returns a function that puts it all back. `settle` runs before the panes get their scroll positions. */
export function rememberPosition(root, mayFollow) {
  const { id, selectionStart, selectionEnd } = document.activeElement;
  // What is above the table or the steps can grow, as when a verdict comes.
  const bodyTop = () =>
    (root.querySelector(".listing, .panels")?.getBoundingClientRect().top ?? Infinity) + scrollY;
  const [scrolled, began] = [scrollY, bodyTop()];
  const inBody = scrolled > 0 && began - scrolled < innerHeight / 2;
  const follows = mayFollow && following();
  const reopen = rememberFolds(root);
  const unfolded = [...root.querySelectorAll("details")].map((each) => each.open);
  const panes = [...root.querySelectorAll(PANES)].map((each) => [each.scrollLeft, each.scrollTop]);
  return (settle) => {
    reopen();
    root.querySelectorAll("details").forEach((each, index) => (each.open = unfolded[index] ?? each.open));
    if ((pinned = follows)) pin();
    else scrollTo(0, scrolled + (inBody ? bodyTop() - began : 0));
    const focused = document.getElementById(id);
    focused?.focus({ preventScroll: true });
    focused?.setSelectionRange?.(selectionStart, selectionEnd);
    settle?.();
    root.querySelectorAll(PANES).forEach((each, index) => panes[index] && each.scrollTo(...panes[index]));
  };
}

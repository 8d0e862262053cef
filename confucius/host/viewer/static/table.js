// A sortable table that only draws the rows in sight, so its length does not matter.

import { h, refill } from "./dom.js";
import { amend, place } from "./route.js";

const ROW_HEIGHT = 36;
export const collator = new Intl.Collator("en", { numeric: true });

/** A column is {key, title, width, cell(row), value(row), numeric, minor}. A narrow screen drops the minor ones. */
export function virtualTable({ columns, id, href, empty, signal }) {
  const head = h(".row.head", { role: "row" });
  const body = h(".rows", { role: "rowgroup" });
  const element = h(".table", { role: "table" }, head, body);
  const widths = (some) => some.map((column) => column.width).join(" ");
  element.style.setProperty("--columns", widths(columns));
  element.style.setProperty("--major-columns", widths(columns.filter((column) => !column.minor)));
  const cellSelector = (column) => `.cell${column.numeric ? ".number" : ""}${column.minor ? ".minor" : ""}`;
  const drawn = new Map();
  let given = [],
    rows = [],
    selected = -1;

  function draw() {
    const top = -body.getBoundingClientRect().top;
    const first = Math.max(0, Math.floor(top / ROW_HEIGHT) - 10);
    const end = Math.min(rows.length, Math.ceil((top + innerHeight) / ROW_HEIGHT) + 10);
    for (const [index, row] of drawn) if (index < first || index >= end) drawn.delete(index) && row.remove();
    for (let index = end - 1; index >= first; index--) {
      if (drawn.has(index)) continue;
      drawn.set(index, rowElement(index));
      body.insertBefore(drawn.get(index), drawn.get(index + 1) ?? null);
    }
    for (const [index, row] of drawn) row.classList.toggle("selected", index === selected);
  }

  function rowElement(index) {
    const row = rows[index];
    const attributes = {
      role: "row",
      "aria-rowindex": index + 2,
      href: href(row),
      style: { top: `${index * ROW_HEIGHT}px` },
    };
    const cells = columns.map((column) => h(cellSelector(column), { role: "cell" }, column.cell(row)));
    return h("a.row", attributes, { click: () => amend({ at: id(row) }) }, cells);
  }

  function sorting() {
    const sort = place().sort ?? "";
    return {
      column: columns.find((each) => each.key === sort.replace(/^-/, "")),
      sign: sort.startsWith("-") ? -1 : 1,
    };
  }

  function sortBy(column, sign) {
    amend({ sort: column && (sign < 0 ? "-" : "") + column.key });
    show(given);
  }

  function heading(column) {
    const now = sorting();
    const order = now.column === column && (now.sign < 0 ? "descending" : "ascending");
    const click = () => {
      sortBy(column, order ? -now.sign : column.numeric ? -1 : 1);
      document.getElementById(`sort-${column.key}`).focus();
    };
    const button = h("button", { id: `sort-${column.key}`, click }, column.title);
    return h(cellSelector(column), { role: "columnheader", "aria-sort": order }, button);
  }

  function show(all) {
    const { column, sign } = sorting();
    const value = column?.value ?? ((row) => row[column.key]);
    const compare = column?.numeric
      ? (a, b) => (a ?? -Number.MAX_VALUE) - (b ?? -Number.MAX_VALUE)
      : collator.compare;
    given = all;
    element.classList.toggle("sorted", Boolean(column));
    rows = column ? [...all].sort((a, b) => sign * compare(value(a), value(b))) : all;
    const { at } = place();
    selected = rows.findIndex((row) => id(row) === at);
    drawn.clear();
    refill(head, columns.map(heading));
    refill(
      body,
      { style: { height: rows.length ? `${rows.length * ROW_HEIGHT}px` : "" } },
      !rows.length && h("p.nothing", empty),
    );
    element.setAttribute("aria-rowcount", rows.length + 1);
    draw();
  }

  function reveal() {
    if (selected >= 0) {
      const top = body.getBoundingClientRect().top + selected * ROW_HEIGHT;
      scrollBy(0, Math.min(0, top - 3 * ROW_HEIGHT) || Math.max(0, top + 2 * ROW_HEIGHT - innerHeight));
    }
    draw();
  }

  function select(index) {
    if (!rows.length) return;
    selected = Math.max(0, Math.min(rows.length - 1, index));
    amend({ at: id(rows[selected]) });
    reveal();
    drawn.get(selected)?.focus({ preventScroll: true });
  }

  function nextSort() {
    const column = columns[columns.indexOf(sorting().column) + 1];
    sortBy(column, column?.numeric ? -1 : 1);
  }

  addEventListener("scroll", draw, { signal, passive: true });
  addEventListener("resize", draw, { signal });
  const keys = [
    ["j ArrowDown", "Next row", () => select(selected + 1)],
    ["k ArrowUp", "Previous row", () => select(selected - 1)],
    ["g G", "First or last row", (last) => select(last ? rows.length : 0)],
    ["Enter", "Open the row", () => (select(selected), drawn.get(selected)?.click())],
    ["s", "Sort by the next column", nextSort],
    ["r", "Reverse the order", () => sortBy(sorting().column ?? columns[0], -sorting().sign)],
  ];
  return { element, keys, show, draw, reveal, rows: () => rows };
}

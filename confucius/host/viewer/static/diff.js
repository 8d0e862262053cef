// A git diff, coloured, with line numbers.

import { h } from "./dom.js";
import { copyButton, folded, gap } from "./fold.js";
import { count, plural } from "./format.js";

const MOST_OPEN_LINES = 400;

export function parseDiff(text) {
  const files = [];
  let file,
    before = 0,
    after = 0;
  for (const line of text.replace(/\n$/, "").split("\n")) {
    if (line.startsWith("diff --git ") || !file) {
      const paths = line.slice("diff --git ".length);
      const path = paths.slice(Math.ceil(paths.length / 2)).replace(/^("?)b\//, "$1");
      files.push((file = { path, lines: [], notes: [] }));
      continue;
    }
    const hunk = /^@@ -(\d+)(?:,\d+)? \+(\d+)/.exec(line);
    if (hunk) {
      [before, after] = [Number(hunk[1]), Number(hunk[2])];
      file.lines.push(["hunk", "", "", line]);
    } else if (!file.lines.length) {
      const note = /^(new file|deleted file|new mode \d+|rename from .*)|^GIT (binary)|^(Binary)/.exec(line);
      if (note) file.notes.push(note[1] ?? "binary");
    } else if (line[0] === "+") file.lines.push(["added", "", after++, line]);
    else if (line[0] === "-") file.lines.push(["removed", before++, "", line]);
    else if (line[0] === " ") file.lines.push(["same", before++, after++, line]);
    else file.lines.push(["hunk", "", "", line]);
  }
  return files;
}

export function diffStat(files) {
  const total = (wanted) =>
    count(files.flatMap((file) => file.lines).filter(([kind]) => kind === wanted).length);
  return [h("span.plus", `+${total("added")}`), h("span.minus", `−${total("removed")}`)];
}

const linesText = (lines) => lines.map((line) => line[3]).join("\n");

/** A step's changes: the start of the first few files. */
export function diffView(text) {
  const all = parseDiff(text);
  const draw = (open) => (open ? all : all.slice(0, 5)).map((file) => fileView(file, 24, true));
  return all.length > 5 ? folded(draw, `Show all ${plural(all.length, "file")}`, text) : draw(true);
}

/** A whole patch, as a list of its files. They start folded if there is much to read, except at `cited`: {file, line}. */
export function fileList(text, cited) {
  const files = parseDiff(text);
  const short = files.length === 1 || files.flatMap((file) => file.lines).length <= MOST_OPEN_LINES;
  const views = files.map((file) =>
    file.path === cited?.file
      ? fileView(file, Infinity, true, Number(cited.line))
      : fileView(file, MOST_OPEN_LINES, short),
  );
  function toggleAll() {
    const open = views.some((view) => !view.open);
    for (const view of views) view.open = open;
  }
  const all = files.length > 1 && h("button.all", { click: toggleAll }, "Fold or unfold all");
  return h(
    ".files",
    h(".heading", plural(files.length, "file"), h("span.end", all, copyButton("patch", text))),
    views,
  );
}

function fileView(file, most, open, cited) {
  const line = ([kind, before, after, text]) =>
    h(
      after === cited ? `.line.${kind}.cited` : `.line.${kind}`,
      { "data-before": before, "data-after": after },
      h("span", text),
    );
  const draw = (whole) =>
    h(
      ".lines",
      whole
        ? file.lines.map(line)
        : [file.lines.slice(0, most).map(line), gap(linesText(file.lines.slice(most)))],
    );
  const label = `Show all ${count(file.lines.length)} lines`;
  const body = () => (file.lines.length > most + 5 ? folded(draw, label, linesText(file.lines)) : draw(true));
  const view = h(
    "details.diff",
    { open: open && "", toggle: () => view.children.length === 1 && view.append(body()) },
    h(
      "summary.caption",
      h("span.path", file.path),
      file.notes.map((note) => h("span.mark", note)),
      h("span.end", diffStat([file])),
    ),
    open && body(),
  );
  return view;
}

const unquote = (cell) => cell.replace(/^"(.*)"$/, "$1");

export function rows(csv) {
  return csv
    .split(/\r?\n/)
    .filter(Boolean)
    .map((line) => line.split(",").map(unquote));
}

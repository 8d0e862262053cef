import { rows } from "./csv.js";

const line = (cells) => `| ${cells.join(" | ")} |\n`;

export function table(csv) {
  const [head, ...body] = rows(csv);
  return [head, head.map(() => "---"), ...body].map(line).join("");
}

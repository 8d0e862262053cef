import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { it } from "node:test";
import { table } from "../src/index.js";

const read = (name) => readFileSync(`spec/fixtures/${name}`, "utf8");

for (const name of readdirSync("spec/fixtures").filter((each) => each.endsWith(".csv"))) {
  it(name, () => assert.equal(table(read(name)), read(name.replace(/csv$/, "md"))));
}

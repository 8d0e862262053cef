import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { rows } from "../src/csv.js";

describe("rows", () => {
  it("skips blank lines", () => assert.deepEqual(rows("a\n\nb\n"), [["a"], ["b"]]));
  it("keeps empty cells", () => assert.deepEqual(rows("a,,c"), [["a", "", "c"]]));
});

import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { Cache } from "#cache";

describe("set", () => {
  it("stores a value", () => {
    assert.equal(new Cache(1).set("a", 1).get("a"), 1);
  });

  it("drops the oldest entry", () => {
    assert.deepEqual(new Cache(2).set("a", 1).set("b", 2).set("c", 3).keys(), ["b", "c"]);
  });
});

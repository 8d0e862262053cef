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

describe("get", () => {
  for (const value of [1, 0, "", null, undefined]) {
    it(`keeps an entry of ${JSON.stringify(value)} alive`, () => {
      const cache = new Cache(2).set("a", value).set("b", 2);
      assert.equal(cache.get("a"), value);
      assert.deepEqual(cache.set("c", 3).keys(), ["a", "c"]);
    });
  }

  it("orders entries by their last read", () => {
    const cache = new Cache(3).set("a", 1).set("b", 2).set("c", 3);
    cache.get("b");
    cache.get("a");
    assert.deepEqual(cache.keys(), ["c", "b", "a"]);
  });

  it("changes nothing on a miss, nor does has", () => {
    const cache = new Cache(2).set("a", 1).set("b", 2);
    assert.equal(cache.get("z"), undefined);
    assert.equal(cache.has("a"), true);
    assert.deepEqual(cache.keys(), ["a", "b"]);
  });
});

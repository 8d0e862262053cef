import { describe, it } from "node:test";
import { frozen, same } from "#testing";
import { merge } from "./merge.js";

describe("merge", () => {
  it("lets the later value win", () => {
    same(merge({ a: 1, b: 2 }, { b: 3 }), { a: 1, b: 3 });
  });

  it("replaces arrays", () => {
    same(merge({ a: [1, 2] }, { a: [3] }), { a: [3] });
  });

  it("changes neither argument", () => {
    same(merge(frozen({ a: { x: 1 } }), frozen({ a: { y: 2 } })), { a: { x: 1, y: 2 } });
  });
});

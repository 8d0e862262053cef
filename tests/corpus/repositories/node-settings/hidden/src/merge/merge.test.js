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

  it("merges at any depth", () => {
    const base = frozen({ a: { b: { c: { x: 1, y: 2 }, d: 3 } } });
    same(merge(base, frozen({ a: { b: { c: { y: 9 } } } })), { a: { b: { c: { x: 1, y: 9 }, d: 3 } } });
  });

  it("skips undefined at any depth", () => {
    same(merge({ a: { x: 1 } }, { a: { x: undefined } }), { a: { x: 1 } });
  });

  it("lets null and arrays replace a nested object", () => {
    same(merge({ a: { b: { x: 1 }, c: { x: 1 } } }, { a: { b: null, c: [] } }), { a: { b: null, c: [] } });
  });
});

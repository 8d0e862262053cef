import assert from "node:assert/strict";

export function frozen(object) {
  for (const value of Object.values(object)) if (value && typeof value === "object") frozen(value);
  return Object.freeze(object);
}

export function same(actual, expected) {
  assert.deepEqual(actual, expected);
}

const { strictEqual } = require("node:assert");
const test = require("node:test");
const retry = require("..");

test("returns the first result", async () => {
  strictEqual(await retry(() => "up"), "up");
});

test("tries again after a failure", async () => {
  strictEqual(await retry((n) => (n < 3 ? Promise.reject(new Error("down")) : n)), 3);
});

const { rejects, strictEqual } = require("node:assert");
const test = require("node:test");
const retry = require("..");

test("rejects with the last error", async () => {
  await rejects(retry((n) => Promise.reject(new Error(`refused ${n}`))), { message: "refused 3" });
});

test("gives up after the attempts it was given", async () => {
  let calls = 0;
  const action = () => {
    throw new RangeError(`refused ${++calls}`);
  };
  await rejects(retry(action, { attempts: 1 }), RangeError);
  strictEqual(calls, 1);
});

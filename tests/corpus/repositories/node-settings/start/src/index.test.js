import assert from "node:assert/strict";
import { test } from "node:test";
import { defaults, settings } from "./index.js";

test("no layers give the defaults", () => {
  assert.deepEqual(settings(), defaults);
});

test("the last layer wins", () => {
  assert.equal(settings({ server: { port: 1 } }, { server: { port: 2 } }).server.port, 2);
});

test("turning TLS on keeps its other defaults", () => {
  assert.deepEqual(settings({ server: { tls: { enabled: true } } }).server.tls, {
    enabled: true,
    minVersion: "1.2",
  });
});

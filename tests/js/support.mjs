// Shared by the tests of the JS SDK. tests/e2e/test_sdk_js.py starts a server and sets the SDK's variables.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";

import { Sandbox } from "@e2b/code-interpreter";

for (const name of ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"]) {
  assert.match(process.env[name] ?? "", /^http:\/\/127\.0\.0\.1:/, `${name} must name a local server`);
}
assert.match(process.env.E2B_DOMAIN ?? "", /^localhost:/);

/** A sandbox that ends with the test. */
export async function create(t, options) {
  const sbx = await Sandbox.create(options);
  t.after(() => sbx.kill());
  return sbx;
}

/** The first true value of `probe`. */
export async function waitUntil(probe, what) {
  const deadline = Date.now() + 30_000;
  for (;;) {
    const value = await probe();
    if (value) return value;
    assert.ok(Date.now() < deadline, `gave up waiting until ${what}`);
    await sleep(20);
  }
}

/** Checks the named properties and ignores the rest. */
export function assertHas(actual, expected) {
  assert.deepEqual(Object.fromEntries(Object.keys(expected).map((key) => [key, actual[key]])), expected);
}

import assert from "node:assert/strict";
import { test } from "node:test";

import { Sandbox } from "@e2b/code-interpreter";

import { create } from "./support.mjs";

const ids = (snapshots) => snapshots.map((snapshot) => snapshot.snapshotId);
const kept = async (sbx) => [(await sbx.runCode("kept")).text, await sbx.files.read("kept.txt")];

async function keep(sbx, number) {
  await sbx.runCode(`kept = ${number}`);
  await sbx.files.write("kept.txt", String(number));
}

test("forks", async (t) => {
  const sbx = await create(t);
  await keep(sbx, 1);
  const copies = [...(await sbx.fork({ count: 2, timeoutMs: 60_000 })), ...(await Sandbox.fork(sbx.sandboxId))];
  t.after(() => Promise.all(copies.map((copy) => copy.kill())));
  await keep(copies[0], 2);
  assert.deepEqual((await Promise.all([sbx, ...copies].map(kept))).map(String), ["1,1", "2,2", "1,1", "1,1"]);
});

test("snapshots", async (t) => {
  const sbx = await create(t);
  await keep(sbx, 1);
  const first = await sbx.createSnapshot();
  await keep(sbx, 2);
  const named = await Sandbox.createSnapshot(sbx.sandboxId, { name: "team/data:v2" });
  const filesOnly = await sbx.createSnapshot({ mode: "filesystem" });
  assert.deepEqual(named.names, ["team/data:v2"]);

  for (const [template, expected] of [
    [first.snapshotId, ["1", "1"]],
    ["team/data:v2", ["2", "2"]],
    [filesOnly.snapshotId, [undefined, "2"]],
  ]) {
    assert.deepEqual(await kept(await create(t, { template })), expected);
  }

  const pages = sbx.listSnapshots({ limit: 2 });
  assert.deepEqual(ids(await pages.nextItems()), ids([filesOnly, named]));
  assert.deepEqual(ids(await pages.nextItems()), ids([first]));
  assert.equal(pages.hasNext, false);

  for (const name of ["team/data:v2", ...ids([first, filesOnly])]) {
    assert.equal(await Sandbox.deleteSnapshot(name), true);
    assert.equal(await Sandbox.deleteSnapshot(name), false);
  }
  assert.deepEqual(await Sandbox.listSnapshots().nextItems(), []);
});

test("pauses that keep only files", async (t) => {
  const sbx = await create(t);
  await keep(sbx, 1);
  assert.equal(await sbx.pause({ mode: "filesystem" }), true);
  await sbx.connect();
  assert.deepEqual(await kept(sbx), [undefined, "1"]);

  await keep(sbx, 2);
  await sbx.pause();
  await sbx.connect({ onResume: "reboot" });
  assert.deepEqual(await kept(sbx), [undefined, "2"]);
});

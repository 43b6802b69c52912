import assert from "node:assert/strict";
import { test } from "node:test";

import { assertHas, create } from "./support.mjs";

const [repo, remote, clone] = ["/home/user/repo", "/home/user/remote.git", "/home/user/clone"];

/** A sandbox with one commit on main in `repo`. */
async function withRepository(t) {
  const sbx = await create(t);
  await sbx.git.configureUser("Ada", "ada@example.invalid");
  await sbx.git.init(repo, { initialBranch: "main" });
  await sbx.files.write(`${repo}/file`, "first");
  await sbx.git.add(repo);
  await sbx.git.commit(repo, "Begin");
  return sbx;
}

test("status, reset and restore", async (t) => {
  const { git, files } = await withRepository(t);
  await files.write(`${repo}/file`, "second");
  await git.add(repo, { files: ["file"] });
  assertHas(await git.status(repo), { stagedCount: 1, unstagedCount: 0 });
  await git.reset(repo, { mode: "mixed" });
  assertHas(await git.status(repo), { stagedCount: 0, unstagedCount: 1 });
  await git.restore(repo, { paths: ["file"] });
  assert.equal(await files.read(`${repo}/file`), "first");
});

test("branches", async (t) => {
  const { git } = await withRepository(t);
  await git.createBranch(repo, "topic");
  assert.deepEqual(await git.branches(repo), { branches: ["main", "topic"], currentBranch: "topic" });
  await git.checkoutBranch(repo, "main");
  await git.deleteBranch(repo, "topic");
  assert.deepEqual(await git.branches(repo), { branches: ["main"], currentBranch: "main" });
});

test("remotes", async (t) => {
  const { git, files } = await withRepository(t);
  await git.init(remote, { bare: true, initialBranch: "main" });
  await git.remoteAdd(repo, "origin", remote);
  assert.equal(await git.remoteGet(repo, "origin"), remote);
  await git.push(repo, { remote: "origin", branch: "main" });
  await git.clone(remote, { path: clone });
  await files.write(`${clone}/file`, "from the clone");
  await git.add(clone);
  await git.commit(clone, "Change");
  await git.push(clone);
  await git.pull(repo);
  assert.equal(await files.read(`${repo}/file`), "from the clone");
});

test("configuration", async (t) => {
  const { git, commands } = await create(t);
  await git.setConfig("core.abbrev", "12");
  assert.equal(await git.getConfig("core.abbrev"), "12");
  await git.dangerouslyAuthenticate({ username: "ada", password: "made-up", host: "example.invalid" });
  assert.match((await commands.run("echo url=https://example.invalid | git credential fill")).stdout, /=made-up/);
});

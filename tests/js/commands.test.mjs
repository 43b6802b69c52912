import assert from "node:assert/strict";
import { test } from "node:test";

import * as e2b from "e2b";

import { assertHas, create, waitUntil } from "./support.mjs";

const encode = (text) => new TextEncoder().encode(text);

test("run gives both streams, or throws the status", async (t) => {
  const { commands } = await create(t);
  const seen = [];
  const result = await commands.run("echo 出力; echo problem >&2", { onStdout: (text) => seen.push(text) });
  assertHas(result, { stdout: "出力\n", stderr: "problem\n", exitCode: 0 });
  assert.deepEqual(seen, ["出力\n"]);
  await assert.rejects(commands.run("exit 3"), { name: "CommandExitError", exitCode: 3, message: "exit status 3" });
});

test("environment, directory and user", async (t) => {
  const { commands } = await create(t);
  const options = { envs: { A: "given" }, cwd: "/tmp", user: "root" };
  assert.equal((await commands.run("echo $A $PWD $(id -un)", options)).stdout, "given /tmp root\n");
  assert.equal((await commands.run("sudo id -u")).stdout, "0\n");
  await assert.rejects(commands.run("true", { cwd: "/absent" }), e2b.InvalidArgumentError);
  await assert.rejects(commands.run("true", { user: "stranger" }), e2b.AuthenticationError);
});

test("the timeout kills the command", async (t) => {
  const { commands } = await create(t);
  await assert.rejects(commands.run("sleep 600", { timeoutMs: 300 }), e2b.TimeoutError);
  await waitUntil(async () => (await commands.list()).length === 0, "the command is gone");
});

test("list and kill", async (t) => {
  const { commands } = await create(t);
  const handle = await commands.run("sleep 600", { background: true, envs: { A: "1" }, cwd: "/tmp" });
  assert.deepEqual(await commands.list(), [
    { pid: handle.pid, cmd: "/bin/bash", args: ["-l", "-c", "sleep 600"], envs: { A: "1" }, cwd: "/tmp" },
  ]);
  assert.equal(await handle.kill(), true);
  await assert.rejects(handle.wait(), e2b.CommandExitError);
  assert.deepEqual([handle.exitCode, handle.error, handle.stderr], [-1, "signal: killed", ""]);
  assert.equal(await commands.kill(handle.pid), false);
});

test("stdin, disconnect and connect", async (t) => {
  const { commands } = await create(t);
  assert.equal(commands.supportsStdinClose, true);
  let handle = await commands.run("sort", { background: true, stdin: true });
  await handle.sendStdin("b\n");
  await handle.disconnect();
  await commands.sendStdin(handle.pid, encode("a\n"));
  handle = await commands.connect(handle.pid);
  await handle.closeStdin();
  assert.equal((await handle.wait()).stdout, "a\nb\n");
  await assert.rejects(commands.connect(99999), e2b.NotFoundError);
});

test("streamInput acts on each chunk as it arrives", async (t) => {
  const { commands } = await create(t);
  const handle = await commands.run("cat", { background: true, stdin: true });
  const writer = commands.streamInput(handle.pid);
  await writer.send("one ");
  await waitUntil(() => handle.stdout === "one ", "the first chunk comes back");
  await writer.send(encode("two"));
  await writer.close();
  await commands.closeStdin(handle.pid);
  assert.equal((await handle.wait()).stdout, "one two");
});

test("a terminal", async (t) => {
  const { pty } = await create(t);
  let screen = "";
  const onData = (data) => (screen += Buffer.from(data).toString());
  const shows = (text) => waitUntil(() => screen.includes(text), `the terminal shows ${text}`);

  let terminal = await pty.create({ cols: 80, rows: 24, onData });
  await pty.sendInput(terminal.pid, encode("echo $TERM:$(tput cols)\n"));
  await shows("xterm-256color:80");
  await terminal.disconnect();

  terminal = await pty.connect(terminal.pid, { onData });
  await pty.resize(terminal.pid, { cols: 132, rows: 50 });
  const writer = pty.streamInput(terminal.pid);
  await writer.send("stty size\n");
  await writer.close();
  await shows("50 132");
  assert.equal(await pty.kill(terminal.pid), true);
  await assert.rejects(terminal.wait(), e2b.CommandExitError);
});

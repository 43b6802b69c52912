import assert from "node:assert/strict";
import { test } from "node:test";

import * as e2b from "e2b";

import { assertHas, create } from "./support.mjs";

test("cells share state and are counted", async (t) => {
  const sbx = await create(t);
  await sbx.runCode("x = 6");
  assertHas(await sbx.runCode("x * 7"), { text: "42", executionCount: 2, error: undefined });
});

test("callbacks get each kind of output", async (t) => {
  const sbx = await create(t);
  const seen = [];
  const execution = await sbx.runCode("import sys; print('a', 1); print('b', file=sys.stderr); display(5); 1 / 0", {
    onStdout: (message) => seen.push(message.line),
    onStderr: (message) => seen.push(message.line),
    onResult: (result) => seen.push(result.text),
    onError: (error) => seen.push(error.name),
  });
  assert.deepEqual(seen, ["a 1\n", "b\n", "5", "ZeroDivisionError"]);
  assert.deepEqual(execution.logs, { stdout: ["a 1\n"], stderr: ["b\n"] });
});

test("tables and charts", async (t) => {
  const sbx = await create(t);
  const { results } = await sbx.runCode(
    "import pandas as pd, matplotlib.pyplot as plt; plt.bar(['a'], [3]); plt.show(); pd.DataFrame({'n': [1, 2]})",
  );
  assert.equal(Buffer.from(results[0].png, "base64").toString("latin1", 1, 4), "PNG");
  assert.equal(results[0].chart.type, "bar");
  assertHas(results[1], { data: { n: [1, 2] }, isMainResult: true, extra: {} });
});

test("envs and language", async (t) => {
  const sbx = await create(t);
  assert.equal((await sbx.runCode("import os; os.environ['A']", { envs: { A: "run" } })).text, "run");
  assert.equal((await sbx.runCode("[1, 2].length", { language: "javascript" })).text, "2");
});

test("the client's timeout interrupts the run", async (t) => {
  const sbx = await create(t);
  await sbx.runCode("import time; kept = 1");
  await assert.rejects(sbx.runCode("time.sleep(600)", { timeoutMs: 300 }), e2b.TimeoutError);
  assert.equal((await sbx.runCode("kept")).text, "1");
});

test("a kill during a run is reported", async (t) => {
  const sbx = await create(t);
  const run = sbx.runCode("import time; print('began'); time.sleep(600)", { onStdout: () => sbx.kill() });
  await assert.rejects(run, { name: "TimeoutError", message: /killed/ });
});

test("contexts", async (t) => {
  const sbx = await create(t);
  const context = await sbx.createCodeContext({ cwd: "/tmp" });
  assertHas(context, { language: "python", cwd: "/tmp" });
  assert.deepEqual((await sbx.listCodeContexts()).at(-1), context);
  assert.equal((await sbx.runCode("import os; x = os.getcwd(); x", { context })).text, "/tmp");
  assert.equal((await sbx.runCode("x")).error.name, "NameError");
  await sbx.restartCodeContext(context);
  assert.equal((await sbx.runCode("x", { context })).error.name, "NameError");
  await sbx.removeCodeContext(context);
  await assert.rejects(sbx.runCode("x", { context }), e2b.NotFoundError);
});

// The JavaScript and TypeScript kernel. The argument is the language.
"use strict";

const path = require("node:path");
const vm = require("node:vm");
const { Channel } = require("./cloche_node/channel");
const { shielded, watchInterrupts } = require("./cloche_node/interrupts");
const { installModuleGlobals, forgetEditedModules } = require("./cloche_node/modules");
const { describeError, formatsOf } = require("./cloche_node/reports");
const { rewriteCell } = require("./cloche_node/rewrite");
const { PendingWork } = require("./cloche_node/pending_work");

// A cell may declare variables of these names.
const { process, setImmediate } = globalThis;

const isTypeScript = process.argv[2] === "typescript";
const channel = new Channel();
const pendingWork = new PendingWork();

/** Thrown by process.exit() to leave the cell. */
const EXIT = Symbol("process.exit");

/**
 * Ends the run in progress, if there is one.
 * @type {((error?: import("./cloche_node/reports").ErrorReport) => void) | undefined}
 */
let endRun;

/** @param {unknown} thrown */
function fail(thrown) {
  if (thrown === EXIT) return;
  const error = describeError(thrown);
  if (endRun) endRun(error);
  else process.stderr.write(`${error.traceback}\n`);
}

/** @param {number | string | null | undefined} status */
function endWithStatus(status) {
  const succeeded = status == null || Number(status) === 0;
  endRun?.(succeeded ? undefined : { name: "ExitStatus", value: `exit status ${status}`, traceback: "" });
}

function interrupt() {
  endRun?.({ name: "KeyboardInterrupt", value: "", traceback: "" });
}

/**
 * @param {Record<string, string | undefined>} variables
 * @returns {Record<string, string | undefined>} the values that they had
 */
function setEnvironment(variables) {
  const previous = Object.fromEntries(Object.keys(variables).map((name) => [name, process.env[name]]));
  for (const [name, value] of Object.entries(variables)) {
    if (value === undefined) delete process.env[name];
    else process.env[name] = value;
  }
  return previous;
}

/**
 * Starts a cell. The value is in an array so that a promise is not awaited on the way.
 * @param {string} code
 * @param {string} filename
 * @returns {Promise<[unknown] | undefined>}
 */
function startCell(code, filename) {
  const source = isTypeScript ? require("./cloche_node/typescript").toJavaScript(code, filename) : code;
  const cell = rewriteCell(source, filename, { checkImportedNames: !isTypeScript });
  // Both are compiled first, so that a syntax error changes nothing.
  const functions = new vm.Script(cell.functions, { filename, lineOffset: -1 });
  const body = new vm.Script(cell.body, { filename, lineOffset: -1 });
  for (const name of cell.names) {
    if (Object.getOwnPropertyDescriptor(globalThis, name)?.configurable !== false) {
      const value = Reflect.get(globalThis, name);
      Object.defineProperty(globalThis, name, { value, writable: true, enumerable: true, configurable: true });
    }
  }
  functions.runInThisContext({ displayErrors: false });
  return body.runInThisContext({ displayErrors: false })();
}

/** @param {import("./cloche_node/channel").Request} request */
async function execute(request) {
  const previousVariables = setEnvironment(request.env ?? {});
  /** @type {typeof endRun} */
  const endThisRun = (error) =>
    shielded(() => {
      endRun = undefined;
      setEnvironment(previousVariables);
      process.exitCode = undefined;
      if (error) channel.sendError(error);
      channel.send({ event: "done" });
    });
  endRun = endThisRun;
  // An interrupted cell's promises may still settle, during a later run.
  const isCurrent = () => endRun === endThisRun;

  try {
    forgetEditedModules();
    pendingWork.beginRun();
    const value = await (await startCell(request.code, `<cell ${request.count}>`))?.[0];
    await pendingWork.finished(isCurrent);
    if (!isCurrent()) return;
    if (value !== undefined) {
      const formats = formatsOf(value);
      shielded(() => channel.sendResult(formats));
    }
    endWithStatus(process.exitCode);
  } catch (thrown) {
    if (isCurrent()) fail(thrown);
  }
}

async function main() {
  const filename = path.resolve(isTypeScript ? "cell.ts" : "cell.js");
  process.argv = [process.argv[0], filename];
  process.execArgv = [];
  installModuleGlobals(filename);
  channel.keepOutputInOrder();

  process.on("uncaughtException", fail);
  process.on("unhandledRejection", fail);
  process.exit = (status) => {
    endWithStatus(status ?? process.exitCode);
    throw EXIT;
  };

  await watchInterrupts(interrupt);
  channel.listen((request) => setImmediate(execute, request));
  channel.send({ event: "ready" });
}

main();

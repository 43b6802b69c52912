// Hears SIGINT even while the main thread is stuck in a loop. This file is also the program of the listening thread.
"use strict";

const { once } = require("node:events");
const vm = require("node:vm");
const { Worker, isMainThread, parentPort, workerData } = require("node:worker_threads");

const { process } = globalThis;

// How long the main thread has to answer before whatever it is running is ended.
const PATIENCE_MS = 200;

// Flags that the two threads share.
const ANSWERED = 0;
const SHIELDED = 1;
/** @type {Int32Array} */
const flags = isMainThread ? new Int32Array(new SharedArrayBuffer(8)) : workerData;

/**
 * Runs work that must not be ended half way.
 * @param {() => void} work
 */
function shielded(work) {
  Atomics.add(flags, SHIELDED, 1);
  try {
    work();
  } finally {
    Atomics.sub(flags, SHIELDED, 1);
  }
}

/**
 * Calls back in the main thread after each SIGINT.
 * @param {() => void} onInterrupt
 */
async function watchInterrupts(onInterrupt) {
  const listener = new Worker(__filename, { workerData: flags });
  await once(listener, "message");
  listener.on("message", () => {
    if (Atomics.load(flags, ANSWERED)) return;
    onInterrupt();
    Atomics.store(flags, ANSWERED, 1);
    Atomics.notify(flags, ANSWERED);
  });

  // A listener of the code's own would take the signal away for good.
  const addListener = process.on;
  process.on = process.addListener = (/** @type {any} */ event, /** @type {any} */ callback) =>
    event === "SIGINT" ? process : addListener.call(process, event, callback);
}

/**
 * A thread cannot listen for signals, but can run a script that a signal breaks.
 * @param {() => void} work
 */
function untilInterrupted(work) {
  try {
    Object.assign(globalThis, { work });
    vm.runInThisContext("work()", { breakOnSigint: true });
  } catch (error) {
    if (Object(error).code !== "ERR_SCRIPT_EXECUTION_INTERRUPTED") throw error;
  }
}

function listen() {
  const inspector = new (require("node:inspector").Session)();
  inspector.connectToMainThread();
  const neverNotified = new Int32Array(new SharedArrayBuffer(4));
  const relayInterrupts = () => {
    for (;;) {
      untilInterrupted(() => Atomics.wait(neverNotified, 0, 0));
      Atomics.store(flags, ANSWERED, 0);
      parentPort?.postMessage("interrupt");
      while (Atomics.wait(flags, ANSWERED, 0, PATIENCE_MS) === "timed-out") {
        if (!Atomics.load(flags, SHIELDED)) inspector.post("Runtime.terminateExecution");
        // What was ended may have been the answer itself.
        parentPort?.postMessage("interrupt");
      }
    }
  };
  // With no such script running, SIGINT would end the process. The outer one covers the gaps between inner ones.
  untilInterrupted(() => {
    parentPort?.postMessage("listening");
    relayInterrupts();
  });
  for (;;) untilInterrupted(relayInterrupts);
}

if (!isMainThread) listen();

module.exports = { shielded, watchInterrupts };

// Waits for what a cell has started but not awaited, as Node does before a script exits.
"use strict";

const { setImmediate: nextTurn, setTimeout: sleep } = require("node:timers/promises");

const { process } = globalThis;

// Timers, child processes and requests end by themselves. Servers and open connections do not, so they are left out.
const FINITE_WORK = /^(Timeout|Immediate|ProcessWrap|ConnectWrap|.*Req.*)$/;

class PendingWork {
  /** @type {Set<NodeJS.Timeout & { _destroyed?: boolean }>} */
  #intervals = new Set();
  #leftOver = 0;

  constructor() {
    const startInterval = setInterval;
    /** @param {Parameters<typeof startInterval>} parameters */
    const trackedInterval = (...parameters) => {
      const interval = startInterval(...parameters);
      this.#intervals.add(interval);
      return interval;
    };
    Object.assign(globalThis, { setInterval: trackedInterval });
  }

  beginRun() {
    this.#leftOver = this.#count();
  }

  /** @param {() => boolean} isStillWanted */
  async finished(isStillWanted) {
    // Lets unhandled rejections be reported first.
    await nextTurn();
    while (isStillWanted() && this.#count() > this.#leftOver) await sleep(2, undefined, { ref: false });
  }

  #count() {
    let intervals = 0;
    for (const interval of this.#intervals) {
      if (interval._destroyed) this.#intervals.delete(interval);
      else if (interval.hasRef()) intervals++;
    }
    return process.getActiveResourcesInfo().filter((kind) => FINITE_WORK.test(kind)).length - intervals;
  }
}

module.exports = { PendingWork };

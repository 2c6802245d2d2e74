// How calls share Node's event loop.

import { setInterval } from "node:timers";
import { setImmediate } from "node:timers/promises";

/** The addon holds its callbacks weakly, so this keeps Node alive while a call waits for one. */
const keepAlive = setInterval(() => {}, 2 ** 31 - 1).unref();
let waiting = 0;

/** The addon rings it when a call has more parts. That is much cheaper than a native promise for each. */
export class Bell {
  #rung = Promise.withResolvers<void>();

  readonly ring = () => this.#rung.resolve();

  /** Waits for a ring, unless there has been one since the last wait. */
  async wait() {
    if (++waiting === 1) keepAlive.ref();
    await this.#rung.promise;
    this.#rung = Promise.withResolvers();
    if (--waiting === 0) keepAlive.unref();
  }
}

const STARTS_IN_A_ROUND = 8;
let round: Promise<void> = Promise.resolve();
let starts = 0;

/** Spreads a burst of calls over rounds of the loop, so that it does not pause the running streams. */
export function turnToStart(): Promise<void> {
  const mine = round;
  if (++starts % STARTS_IN_A_ROUND === 0) round = mine.then(() => setImmediate());
  return mine;
}

import type { NativeCall } from "./native.js";

/** `promise`, unless the signal fires first. Then it rejects with the signal's own reason. */
export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  if (!signal) return promise;
  return new Promise((resolve, reject) => {
    const abort = () => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

const watched = new WeakMap<AbortSignal, Set<NativeCall>>();

function abortCalls(this: AbortSignal) {
  for (const call of watched.get(this) ?? []) call.abort();
}

/**
 * Stops `call` when the signal fires, and returns what to run once it has ended.
 *
 * A call that stops for the caller's tools leaves its turn parked, and stays watched. The next
 * step shares the signal, and takes the listener off when nothing is left to stop.
 */
export function watch(call: NativeCall, signal: AbortSignal | undefined): () => void {
  if (!signal) return () => {};
  const calls = watched.get(signal) ?? new Set();
  watched.set(signal, calls.add(call));
  signal.addEventListener("abort", abortCalls, { once: true });
  return () => {
    for (const other of calls) if (!other.active) calls.delete(other);
    if (calls.size === 0) signal.removeEventListener("abort", abortCalls);
  };
}

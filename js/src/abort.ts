// One listener on each signal serves all its calls, so sharing a signal sets off no leak warning.

interface Abortable {
  abort(): void;
  /** Whether `abort` still has something to stop. */
  readonly active: boolean;
}

const watched = new WeakMap<AbortSignal, Set<Abortable>>();

function abortAll(this: AbortSignal) {
  for (const work of watched.get(this) ?? []) work.abort();
}

/**
 * Stops `work` when the signal fires, and returns what to run once it has ended.
 *
 * A call that stops for the caller's tools leaves its turn parked, and stays watched. The next
 * step shares the signal, and takes the listener off when nothing is left to stop.
 */
export function watch(work: Abortable, signal: AbortSignal | undefined): () => void {
  if (!signal) return () => {};
  if (signal.aborted) work.abort();
  const all = watched.get(signal) ?? new Set();
  watched.set(signal, all.add(work));
  signal.addEventListener("abort", abortAll, { once: true });
  return () => {
    for (const other of all) if (!other.active) all.delete(other);
    if (all.size === 0) signal.removeEventListener("abort", abortAll);
  };
}

/** `promise`, unless the signal fires first. Then it rejects with the signal's own reason. */
export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const wait = { abort: () => reject(signal?.reason), active: true };
    const unwatch = watch(wait, signal);
    promise.then(resolve, reject).finally(() => {
      wait.active = false;
      unwatch();
    });
  });
}

// The runtime copies each log entry with a walker that guards against any depth and any cycle.
// Nearly all entries are shallow, and plain recursion copies those much faster.

const MAX_DEPTH = 32;

/**
 * A copy of plain JSON data, or `undefined` for anything that the runtime's walker has to judge.
 * @param {any} value
 * @returns {unknown}
 */
export function copyPlain(value, depth = 0) {
  if (value === null || typeof value === "string" || typeof value === "boolean") return value;
  if (typeof value === "number")
    return Number.isFinite(value) && !Object.is(value, -0) ? value : undefined;
  if (typeof value !== "object" || depth === MAX_DEPTH) return undefined;

  const isArray = Array.isArray(value);
  if (Object.getPrototypeOf(value) !== (isArray ? Array : Object).prototype) return undefined;
  const ownKeys = Reflect.ownKeys(value).length;
  if (isArray) {
    if (ownKeys !== value.length + 1) return undefined;
    const items = [];
    for (let index = 0; index < value.length; index++) {
      const item = copyPlain(value[index], depth + 1);
      if (item === undefined) return undefined;
      items.push(item);
    }
    return items;
  }
  const keys = Object.keys(value);
  if (keys.length !== ownKeys) return undefined;
  /** @type {Record<string, unknown>} */
  const copy = {};
  for (const key of keys) {
    const item = key === "__proto__" ? undefined : copyPlain(value[key], depth + 1);
    if (item === undefined) return undefined;
    copy[key] = item;
  }
  return copy;
}

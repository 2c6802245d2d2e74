// Work that the pinned executable repeats at every start, done once or not at all.

const fs = require("node:fs");
const nodeModule = require("node:module");
const path = require("node:path");
const { applyEdits } = require("./edits.cjs");
const { Memo, materialize } = require("./store.cjs");

/** A module that is packed inside the executable. */
const PACKED_URL = /^file:\/\/\/([A-Z]:\/)?snapshot\//;

/**
 * @param {typeof process.dlopen} nativeDlopen
 * @param {number} saveAfterMs
 */
exports.install = (nativeDlopen, saveAfterMs) => {
  const memo = new Memo();
  setTimeout(() => memo.save(), saveAfterMs).unref();
  process.once("exit", () => memo.save());
  Reflect.set(globalThis, Symbol.for("dshkit.memo"), memo);

  loadLockAddonAlone(nativeDlopen);
  skipNeedlessNormalizing();
  nodeModule.registerHooks({
    resolve(specifier, context, next) {
      const parent = context.parentURL ?? "";
      if (!PACKED_URL.test(parent)) return next(specifier, context);
      const folder = parent.slice(0, parent.lastIndexOf("/"));
      const question = `${folder} ${specifier} ${context.conditions}`;
      const known = memo.get(question);
      if (known) return { url: known[0], format: known[1], shortCircuit: true };
      const found = next(specifier, context);
      if (PACKED_URL.test(found.url)) memo.set(question, [found.url, found.format]);
      return found;
    },
    load(url, context, next) {
      const loaded = next(url, context);
      if (typeof loaded.source !== "string" || !PACKED_URL.test(url)) return loaded;
      return { ...loaded, source: applyEdits(url, loaded.source) };
    },
  });
};

/**
 * To load one addon the packager first compares its whole scope, 100 MB, with a copy on disk. The
 * file lock that each session takes needs no other file.
 * @param {typeof process.dlopen} nativeDlopen
 */
function loadLockAddonAlone(nativeDlopen) {
  const packagerDlopen = process.dlopen;
  process.dlopen = (module, file, ...flags) => {
    if (/^\/snapshot\/.*\/node-addon-system-.*\/system\.node$/.test(file)) {
      try {
        return nativeDlopen(module, materialize(fs.readFileSync(file), ".node"), ...flags);
      } catch {
        // The cache may be full, or mounted without the right to execute.
      }
    }
    return packagerDlopen(module, file, ...flags);
  };
}

/** The packager normalizes each path several times over, though nearly all are normal already. */
function skipNeedlessNormalizing() {
  const { normalize } = path.posix;
  const isNormal = /^(?:\/[^/.][^/]*)+$/;
  path.posix.normalize = (file) =>
    typeof file === "string" && isNormal.test(file) ? file : normalize(file);
}

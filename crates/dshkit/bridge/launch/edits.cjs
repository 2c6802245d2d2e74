// Changes to the pinned runtime's modules, made in memory as they load. Each saves time and leaves
// the results as they were. None may touch storage or file access, where a slip would cost users
// their logs.

/** Keeps the line numbers in stack traces true. */
const oneLine = (/** @type {string} */ code) => code.replaceAll("\n", "");

/**
 * Replacements by module. A module gets all of its own or, if one does not match, none.
 * @type {Record<string, [from: string, to: string][]>}
 */
const EDITS = {
  // Each use of a service captures a stack trace, in case the service turns out to be missing.
  "cordis/lib/index.js": [
    ["/* @__PURE__ */ new Error(`cannot get property", "stacklessError(`cannot get property"],
    [
      "function enhanceError(error) {",
      oneLine(`function stacklessError(message) {
        return { __proto__: Error.prototype, message };
      }
      function enhanceError(error) {
        if (!error.stack) error = new Error(error.message);`),
    ],
    // Each use of a service wraps it in a new proxy, and each call derives the same context anew.
    ["ctx.extend({ [symbols.shadow]: origin }));", "shadowContext(ctx, origin));"],
    [
      "function createTraceable(ctx, value, tracker) {",
      oneLine(`function oncePerPair(make) {
        const byContext = new WeakMap();
        return (ctx, value, extra) => {
          let known = byContext.get(ctx);
          if (!known) byContext.set(ctx, (known = new WeakMap()));
          let made = known.get(value);
          if (!made) known.set(value, (made = make(ctx, value, extra)));
          return made;
        };
      }
      const shadowContext = oncePerPair((ctx, origin) => ctx.extend({ [symbols.shadow]: origin }));
      const createTraceable = oncePerPair(newTraceable);
      function newTraceable(ctx, value, tracker) {`),
    ],
    // Each use of a service and each event is announced, though nothing listens.
    [
      'return ctx.events.waterfall("internal/get", ctx, prop, error, () => {',
      oneLine(`const announce = (find) => target.events._hooks["internal/get"]?.length
          ? ctx.events.waterfall("internal/get", ctx, prop, error, find) : find();
        return announce(() => {`),
    ],
    [
      'if (!name.startsWith("internal/")) this.emit(',
      'if (this._hooks["internal/dispatch"]?.length && !name.startsWith("internal/")) this.emit(',
    ],
    [
      "|| parseInt(prop).toString() === prop",
      '|| prop < "a" && parseInt(prop).toString() === prop',
    ],
  ],
  // Reading one projection of a session revisits all of them, even if nothing was logged since.
  "dsh-session-projection/lib/index.js": [
    [
      "materializeCells(session) {",
      oneLine(`materializedAt = new WeakMap();
      materializeCells(session) {
        if (this.materializedAt.get(session) === session.seq) return;
        this.materializeAllCells(session);
        this.materializedAt.set(session, session.seq);
      }
      materializeAllCells(session) {`),
    ],
  ],
  // Each start reads the manifests of all the packages in the executable.
  "dsh-app-boot/lib/index.js": [
    [
      "function collectInstallationScopePackages(installAnchor, skippedBundles) {",
      oneLine(`function collectInstallationScopePackages(anchor, skipped) {
        if (skipped.size > 0) return scanPackages(anchor, skipped);
        const memo = globalThis[Symbol.for("dshkit.memo")];
        if (!memo.get(anchor)) {
          const found = scanPackages(anchor, skipped);
          memo.set(anchor, [[...found.packageDirs], [...found.declarers], [...found.versions]]);
        }
        const [packageDirs, declarers, versions] = memo.get(anchor).map((pairs) => new Map(pairs));
        return { packageNames: new Set(packageDirs.keys()), packageDirs, declarers, versions };
      }
      function scanPackages(installAnchor, skippedBundles) {`),
    ],
  ],
  // A whole DOM library loads, which only a fetched HTML page needs.
  "dsh-tool-web/lib/index.js": [
    [
      'import TurndownService from "turndown";',
      oneLine(`import { createRequire } from "node:module";
      function TurndownService(options) {
        const steps = [];
        let service;
        this.use = (...args) => steps.push(() => service.use(...args));
        this.addRule = (...args) => steps.push(() => service.addRule(...args));
        this.turndown = (html) => {
          service ??= new (createRequire(import.meta.url)("turndown"))(options);
          for (const step of steps.splice(0)) step();
          return service.turndown(html);
        };
      }`),
    ],
  ],
};

/**
 * @param {string} url
 * @param {string} source
 */
exports.applyEdits = (url, source) => {
  const edits = EDITS[url.split("/@deepseek-ai/").at(-1) ?? ""];
  if (!edits?.every(([from]) => source.includes(from))) return source;
  return edits.reduce((text, [from, to]) => text.replace(from, () => to), source);
};

// Changes to the pinned runtime's modules, made in memory as they load. Each saves time and leaves
// the results as they were.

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
    // Each call of a service's method derives the same context anew.
    ["ctx.extend({ [symbols.shadow]: origin }));", "shadowContext(ctx, origin));"],
    [
      "function createShadowMethod(",
      oneLine(`const shadowContexts = new WeakMap();
      function shadowContext(ctx, origin) {
        let known = shadowContexts.get(ctx);
        if (!known) shadowContexts.set(ctx, (known = new WeakMap()));
        let shadow = known.get(origin);
        if (!shadow) known.set(origin, (shadow = ctx.extend({ [symbols.shadow]: origin })));
        return shadow;
      }
      function createShadowMethod(`),
    ],
  ],
  // Each object that is logged has the source text of its constructor compared.
  "dsh-util-values/lib/index.js": [
    [
      "function hasIntrinsicConstructor(prototype, name) {",
      oneLine(`function hasIntrinsicConstructor(prototype, name) {
        if (prototype === (name === "Array" ? Array : Object).prototype) return true;`),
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
  // Opening a session takes longer with each session and each folder in the home.
  "dsh-session-persistence-jsonl/lib/index.js": [
    // A log in the wrong encoding is still refused when it is opened or listed.
    ["this.rootEncodingCheck ??= this.checkRootEncoding();", ""],
    [
      "|| await this.findLog(snapshot.id, options?.signal) !== void 0)",
      oneLine(`|| !globalThis[Symbol.for("dshkit.freshIds")]?.has(snapshot.id)
        && await this.findLog(snapshot.id, options?.signal) !== void 0)`),
    ],
    [
      "await this.rejectLegacyFlatArtifact(project, id, signal);",
      oneLine(`const { existsSync } = process.getBuiltinModule("node:fs");
        const stem = join(project, encodeSegment(id));
        if (!["", ".jsonl", ".jsonl.zstd"].some((suffix) => existsSync(stem + suffix))) continue;
        await this.rejectLegacyFlatArtifact(project, id, signal);`),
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

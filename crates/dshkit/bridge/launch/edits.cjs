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

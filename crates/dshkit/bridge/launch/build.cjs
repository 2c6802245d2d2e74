// Tells the build that the start-up shortcuts were written for from any other.

const fs = require("node:fs");

const PINNED = "0.2.1-rc.2";

/** Whether this is the single-file executable of the pinned version, with its files mounted. */
exports.isPinnedBuild = () => {
  const { pkg } = /** @type {{ pkg?: { entrypoint: string } }} */ (process);
  try {
    const manifest = `${pkg?.entrypoint}/../node_modules/@deepseek-ai/dsh/package.json`;
    return Boolean(pkg) && JSON.parse(fs.readFileSync(manifest, "utf8")).version === PINNED;
  } catch {
    return false;
  }
};

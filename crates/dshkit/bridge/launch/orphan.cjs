// A runtime learns of its host's end from stdin, but only once it has started. One whose start is
// stuck on a plugin would stay for ever.

const fs = require("node:fs");

const CHECK_EVERY_MS = 1000;

/** Until the first frame goes out, writes blank lines, and exits when nobody is there to read. */
exports.exitIfOrphanedInStart = () => {
  const check = setInterval(() => {
    if (process.stdout.bytesWritten > 0) return clearInterval(check);
    try {
      fs.writeSync(1, "\n");
    } catch (error) {
      if (/** @type {NodeJS.ErrnoException} */ (error).code === "EPIPE") process.exit(1);
    }
  }, CHECK_EVERY_MS).unref();
};

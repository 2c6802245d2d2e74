// `node:fs/promises`, with the quick calls made on the spot. A turn makes about a hundred, and each
// trip to the thread pool costs more than the call. Creating, syncing and reading a whole file stay
// there.

import fs from "node:fs";
import * as pooled from "node:fs/promises";
import { setImmediate } from "node:timers/promises";
import { promisify } from "node:util";

export * from "node:fs/promises";

/** A call into any other mount might wait for a server, and every session would wait with it. */
const LOCAL_MOUNT =
  /^\S+ (\/(proc|sys|dev|run)[ /]|\S+ (ext[234]|xfs|btrfs|zfs|f2fs|vfat|overlay|squashfs|erofs|tmpfs|ramfs|rootfs|nsfs) )/;
const MOUNTS = "/proc/self/mounts";
const isAllLocal =
  fs.existsSync(MOUNTS) &&
  fs
    .readFileSync(MOUNTS, "utf8")
    .trim()
    .split("\n")
    .every((mount) => LOCAL_MOUNT.test(mount));

/** So that a long listing does not hold up the other sessions. */
const CALLS_BETWEEN_PAUSES = 128;
let calls = 0;

/**
 * @template {unknown[]} Args
 * @param {(...args: Args) => unknown} call
 * @param {unknown} usual
 */
function onTheSpot(call, usual) {
  if (!isAllLocal) return usual;
  return async (/** @type {Args} */ ...args) => {
    if (++calls % CALLS_BETWEEN_PAUSES === 0) await setImmediate();
    // Many calls look for a file that is not there, and nobody reads those errors' stacks.
    const limit = Error.stackTraceLimit;
    Error.stackTraceLimit = 0;
    try {
      return call(...args);
    } finally {
      Error.stackTraceLimit = limit;
    }
  };
}

export const link = onTheSpot(fs.linkSync, pooled.link);
export const lstat = onTheSpot(fs.lstatSync, pooled.lstat);
export const mkdir = onTheSpot(
  (/** @type {string} */ path, /** @type {fs.MakeDirectoryOptions} */ options) =>
    options?.recursive && fs.statSync(path, { throwIfNoEntry: false })?.isDirectory()
      ? undefined
      : pooled.mkdir(path, options),
  pooled.mkdir,
);
export const readdir = onTheSpot(fs.readdirSync, pooled.readdir);
export const realpath = onTheSpot(fs.realpathSync.native, pooled.realpath);
export const stat = onTheSpot(fs.statSync, pooled.stat);
export const unlink = onTheSpot(fs.unlinkSync, pooled.unlink);

const create = promisify(fs.open);
const fsync = promisify(fs.fsync);

/** As much of a `FileHandle` as the session store uses. */
class LogHandle {
  /** @param {number} fd */
  constructor(fd) {
    this.fd = fd;
  }
  /** @param {fs.StatOptions} [options] */
  async stat(options) {
    return fs.fstatSync(this.fd, options);
  }
  /** @param {[Buffer, number, number, number | null]} args */
  async read(...args) {
    return { bytesRead: fs.readSync(this.fd, ...args) };
  }
  /** @param {string | Buffer} content */
  async writeFile(content) {
    fs.writeFileSync(this.fd, content);
  }
  /** @param {number} length */
  async truncate(length) {
    fs.ftruncateSync(this.fd, length);
  }
  sync() {
    return fsync(this.fd);
  }
  async close() {
    // A second close must not reach a file that has the number by then.
    if (this.fd >= 0) fs.closeSync(this.fd);
    this.fd = -1;
  }
}

/** `open`, for the session store. */
export const openLog = onTheSpot(
  (/** @type {string} */ path, /** @type {string} */ flags, /** @type {number} */ mode) =>
    flags.startsWith("w")
      ? create(path, flags, mode).then((fd) => new LogHandle(fd))
      : new LogHandle(fs.openSync(path, flags, mode)),
  pooled.open,
);

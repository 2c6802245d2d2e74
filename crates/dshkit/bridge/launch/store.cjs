// What one start keeps for the next, in dshkit's private cache.

const fs = require("node:fs");
const path = require("node:path");

const WARM_FOLDER = path.join(__dirname, "../../warm");
const DIGEST_BYTES = 32;
const { writeFileSync } = fs;

/**
 * @param {string} file
 * @param {string | Buffer} content
 */
function writeAtomically(file, content) {
  const draft = `${file}.${process.pid}.${Math.random().toString(36).slice(2)}`;
  try {
    writeFileSync(draft, content, { flag: "wx" });
    fs.renameSync(draft, file);
  } finally {
    fs.rmSync(draft, { force: true });
  }
}

/** @param {string | Buffer} content */
function digest(content) {
  return require("node:crypto").hash("sha256", content, "buffer");
}

/**
 * The path of a file that holds exactly `content`.
 * @param {Buffer} content
 * @param {string} extension
 */
function materialize(content, extension) {
  const file = path.join(WARM_FOLDER, digest(content).toString("hex", 0, 16) + extension);
  if (!fs.existsSync(file) || !fs.readFileSync(file).equals(content)) {
    fs.mkdirSync(WARM_FOLDER, { recursive: true });
    writeAtomically(file, content);
  }
  return file;
}

/** Answers that depend on nothing but the executable. */
class Memo {
  /** @type {Record<string, any>} */
  #answers = {};
  #isChanged = false;
  #file;

  constructor() {
    const { size, mtimeMs } = fs.statSync(process.execPath);
    const identity = digest([__dirname, process.execPath, size, mtimeMs].join());
    this.#file = path.join(WARM_FOLDER, `${identity.toString("hex", 0, 16)}.memo`);
    try {
      const stored = fs.readFileSync(this.#file);
      const body = stored.subarray(DIGEST_BYTES);
      const isIntact = digest(body).equals(stored.subarray(0, DIGEST_BYTES));
      if (isIntact) this.#answers = JSON.parse(body.toString());
    } catch {
      // The first start has none.
    }
  }

  /** @param {string} question */
  get(question) {
    return this.#answers[question];
  }

  /**
   * @param {string} question
   * @param {unknown} answer
   */
  set(question, answer) {
    this.#answers[question] = answer;
    this.#isChanged = true;
  }

  save() {
    if (!this.#isChanged) return;
    this.#isChanged = false;
    const body = Buffer.from(JSON.stringify(this.#answers));
    try {
      fs.mkdirSync(WARM_FOLDER, { recursive: true });
      writeAtomically(this.#file, Buffer.concat([digest(body), body]));
    } catch {
      // The next start is only slower.
    }
  }
}

module.exports = { Memo, WARM_FOLDER, materialize, writeAtomically };

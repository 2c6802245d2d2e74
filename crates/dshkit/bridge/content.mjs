// What goes into a message: uploads, moved into the runtime's store, and the client's own words.

/** @import { Block, Bridge, HistoryMessage } from "./types.js" */
import { service } from "./runtime.mjs";
import { describe, Refusal } from "./wire.mjs";

/** The source of a message that the client wrote, which is kept out of the visible history. */
export const CLIENT_SOURCE = "dshkit";

/**
 * @param {Bridge["llm"]} llm
 * @param {string} [text] Without one, the message is empty.
 */
export function clientMessage(llm, text) {
  const content = text ? [{ type: "text", text }] : [];
  return llm.createUserMessage({ content, source: { kind: CLIENT_SOURCE } });
}

/**
 * Replaces inline images and files with references to stored attachments.
 * @param {Bridge} bridge
 * @param {Block[]} blocks
 * @returns {Promise<Block[]>}
 */
export function admit(bridge, blocks) {
  return Promise.all(
    blocks.map((block) => (["image", "file"].includes(block.type) ? store(bridge, block) : block)),
  );
}

/**
 * The same for a whole history.
 * @param {Bridge} bridge
 * @param {HistoryMessage[]} messages
 */
export async function admitAll(bridge, messages) {
  const admitted = [];
  for (const it of messages) admitted.push({ ...it, content: await admit(bridge, it.content) });
  return admitted;
}

/**
 * @param {Bridge} bridge
 * @param {Block} block
 */
async function store(bridge, block) {
  const attachments = service(bridge, "attachments", "take images or files");
  const { type, attachment, mimeType, name } = block;
  try {
    if (attachment) {
      // Once logged, a reference to a missing image would fail every later request.
      if (type === "image") await attachments.readImage(attachment);
      // Asking for its path gives the session a copy of its own.
      else attachments.fileHostPath(attachment);
      return block;
    }
    const data = Buffer.from(block.data, "base64");
    const saving =
      type === "image"
        ? attachments.saveImage({ data, mediaType: mimeType })
        : attachments.saveFile({ data, name });
    return { type, attachment: await saving };
  } catch (error) {
    throw new Refusal("input", `the ${type} was refused: ${describe(error)}`);
  }
}

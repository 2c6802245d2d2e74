// Keeps ordinary text from breaking a session.

/** @import { Block, Bridge } from "./types.js" */

/** @param {Block} block */
const isBroken = (block) => block.type === "text" && !block.text.isWellFormed();

/** @param {Bridge} bridge */
export function guardText({ ctx }) {
  // Shortening a result can cut an emoji in half. Once logged, that half goes into every later
  // request, and an endpoint with a strict JSON parser refuses them all.
  /** @type {(execution: unknown, result: { content: Block[] }, next: () => any) => Promise<unknown>} */
  const mend = async (_execution, result, next) => {
    const decision = await next();
    /** @type {Block[]} */
    const content = decision.content ?? result.content;
    if (decision.kind !== "accept" || "value" in decision || !content.some(isBroken))
      return decision;
    const mended = content.map((block) =>
      isBroken(block) ? { ...block, text: block.text.toWellFormed() } : block,
    );
    return { ...decision, content: mended };
  };
  ctx.on("tools/post-execute", mend, { prepend: true });

  // The sandbox's note names the folder and is then read as a template, so `{{` in the folder's
  // name would fail every turn. Under another name the note is not rebuilt from its source.
  /** @type {(assembly: unknown, context: unknown, next: () => any) => Promise<unknown>} */
  const keepFolderLiteral = async (_assembly, _context, next) => {
    const assembly = await next();
    for (const note of assembly.contexts) {
      if (note.name !== "sandbox:policy" || !note.text.includes("{{")) continue;
      Object.assign(note, { name: "sandbox:literal", interpolate: false });
    }
    return assembly;
  };
  ctx.on("system-prompt/assemble", keepFolderLiteral);
}

// A user's script: one call, and `close()` only if the second argument asks for it.

import { generateText, jsonSchema } from "ai";
import { createDsh } from "dshkit";

const dsh = createDsh(JSON.parse(process.argv[2]));
const tools = { ask: { inputSchema: jsonSchema({ type: "object" }) } };
const result = await generateText({ model: dsh(), tools, prompt: "Go" });
console.log(result.finishReason);
if (process.argv[3] === "close") await dsh.close();

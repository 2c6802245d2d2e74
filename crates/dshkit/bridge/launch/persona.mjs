// Gives DSH_SYSTEM_PROMPT to the prompt as a variable, whose value is never read as a template.

export const inject = ["systemPrompt"];

/** @param {{ systemPrompt: { variable(name: string, value: () => string): void } }} ctx */
export function apply(ctx) {
  ctx.systemPrompt.variable("dshkit_persona", () => process.env.DSH_SYSTEM_PROMPT ?? "");
}

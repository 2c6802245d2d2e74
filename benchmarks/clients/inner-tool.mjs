// A no-op tool that runs inside the runtime: what a tool call costs with no client involved.

export const inject = ["tools"];

export function apply(ctx) {
  ctx.tools.register({
    name: "inner",
    description: "Does nothing.",
    parameters: { type: "object", properties: { n: { type: "integer" } } },
    output: { schema: {}, render: (_input, blocks) => blocks },
    execute: async () => [{ type: "text", text: "ok" }],
  });
}

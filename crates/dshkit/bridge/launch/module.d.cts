// What `node:module` has in the runtime's Node, beyond the types that the npm package builds with.

type Hook<Context, Result> = (
  name: string,
  context: Context,
  next: (name: string, context: Context) => Result,
) => Result;

export interface NodeModule {
  isBuiltin(name: string): boolean;
  enableCompileCache?(folder: string): void;
  flushCompileCache?(): void;
  registerHooks?(hooks: {
    resolve: Hook<{ parentURL?: string; conditions: string[] }, { url: string; format?: string }>;
    load: Hook<object, { source?: unknown }>;
  }): void;
}

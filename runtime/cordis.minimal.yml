# A patch over the `sdk` profile that leaves the agent no way to run a command or a program.
# It keeps the file tools, search, skills and subagents. Pass its path as `runtime.configPath`.
- { id: tool-bash, disabled: true }
- { id: tool-pwsh, disabled: true }
- { id: tool-jobs, disabled: true }
- { id: tool-workflow, disabled: true }
- { id: workflow-ptc, disabled: true }
- { id: ptc-runtime, disabled: true }

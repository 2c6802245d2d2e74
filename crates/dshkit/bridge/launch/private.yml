# Nothing but the conversation goes to the model endpoint.
- { id: session-log-deepseek, disabled: true }
- { id: plugin-package-inventory-deepseek, disabled: true }

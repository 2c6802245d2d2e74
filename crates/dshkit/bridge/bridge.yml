# Under the stock server's id the bridge replaces that row, so the two never both answer, and the
# runtime exits if the bridge fails to load.
- insert:
    - id: sdk-jsonrpc-server
      name: ./index.mjs
      inject: [sdkAppStartup, loader]
      config:
        maxTokensAsSuccess: !!js >-
          ctx.get('profileContext').name !== 'sdk-minimal' &&
          JSON.parse(process.env.DSH_MAX_TOKENS_AS_SUCCESS ?? 'true')

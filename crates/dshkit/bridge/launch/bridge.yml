- insert:
    # This row never loads. Its condition is the way to see the other rows before they do, and the
    # loader takes a numeric id first.
    - id: "0"
      name: ./rows.cjs
      disabled: !!js >-
        (row => !process.getBuiltinModule('node:module').createRequire(row.options.name)('./rows.cjs').adjust(row))
        (ctx[Symbol.for('cordis.entry')])
    - id: dshkit-persona
      name: ./persona.mjs
      disabled: !!js "!process.env.DSH_SYSTEM_PROMPT"
    # Under the stock server's id the bridge replaces that row, and the runtime exits if the bridge
    # fails to load.
    - id: sdk-jsonrpc-server
      name: ../index.mjs
      inject: [sdkAppStartup, loader]

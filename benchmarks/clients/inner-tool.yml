- insert:
    - id: inner-tool
      name: ./inner-tool.mjs

name: writer
description: A small language model, by a local Ollama server
tags: [llm, chat, text]
kind: llm
url: http://localhost:11434/v1
models:
  - name: small
    upstreamName: smollm2:135m
    maxOutputTokens: 2000
    perMillion: { input: "0.15", cachedInput: "0.075", output: "0.60" }

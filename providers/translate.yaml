name: translate
description: Translation between languages, by MyMemory
tags: [language, text]
url: https://api.mymemory.translated.net
price: "0.003"
# The API reports a bad language or a used-up quota with HTTP 200.
errorIf:
  - { pointer: /responseStatus, isNot: 200 }
  - { pointer: /error }
tools:
  - name: translate
    description: Translate a short text into another language
    method: GET
    path: /get
    input:
      type: object
      properties:
        q: { type: string, minLength: 1, maxLength: 500, description: The text, examples: [Good morning] }
        langpair: { type: string, pattern: "^[A-Za-z-]+\\|[A-Za-z-]+$", description: Source and target language, examples: ["en|fr"] }
      required: [q, langpair]

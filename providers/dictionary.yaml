name: dictionary
description: Definitions of English words, by the Free Dictionary API
tags: [language, words, meaning]
url: https://api.dictionaryapi.dev/api/v2
price: "0.001"
tools:
  - name: define
    description: The meanings, pronunciation and synonyms of an English word
    method: GET
    path: /entries/en/{word}
    input:
      type: object
      properties:
        word: { type: string, minLength: 1, examples: [stall] }
      required: [word]

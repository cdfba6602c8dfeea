name: search
description: Search Wikipedia's English articles
tags: [search, encyclopedia, knowledge]
url: https://en.wikipedia.org/w/rest.php/v1
price: "0.002"
tools:
  - name: search
    description: Find articles by words in their title or text
    method: GET
    path: /search/page
    input:
      type: object
      properties:
        q: { type: string, minLength: 1, description: The words to search for, examples: [market stall] }
        limit: { type: integer, minimum: 1, maximum: 100 }
      required: [q]

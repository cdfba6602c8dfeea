name: fx
description: Currency exchange rates from central banks, by Frankfurter
tags: [currency, money, convert]
url: https://api.frankfurter.dev/v2
price: "0.001"
tools:
  - name: rate
    description: The latest exchange rate between two currencies
    method: GET
    path: /rate/{base}/{quote}
    input:
      type: object
      properties:
        base: { type: string, pattern: "^[A-Za-z]{3}$", description: The currency to convert from, examples: [USD] }
        quote: { type: string, pattern: "^[A-Za-z]{3}$", description: The currency to convert to, examples: [EUR] }
      required: [base, quote]

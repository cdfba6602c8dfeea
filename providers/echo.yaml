name: echo
description: Sends back what it receives, for trying a connection and a payment
tags: [test, debug]
url: https://postman-echo.com
price: "0.001"
tools:
  - name: echo
    description: Return the arguments, under `json`
    method: POST
    path: /post
    input:
      type: object
      properties:
        message: { type: string }

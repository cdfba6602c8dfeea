name: time
description: The current time in any time zone, by TimeAPI
tags: [clock, date]
url: https://timeapi.io/api
price: "0.0005"
tools:
  - name: now
    description: The date and time now in one time zone
    method: GET
    path: /time/current/zone
    input:
      type: object
      properties:
        timeZone: { type: string, description: An IANA name, examples: [Europe/Oslo] }
      required: [timeZone]

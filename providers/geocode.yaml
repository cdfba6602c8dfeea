name: geocode
description: Coordinates of cities and places, by Open-Meteo
tags: [location, maps]
url: https://geocoding-api.open-meteo.com/v1
price: "0.001"
errorIf: [{ pointer: /error }]
tools:
  - name: locate
    description: Find a place's latitude, longitude and time zone by its name
    method: GET
    path: /search
    input:
      type: object
      properties:
        name: { type: string, minLength: 2, examples: [Oslo] }
        count: { type: integer, minimum: 1, maximum: 100 }
      required: [name]

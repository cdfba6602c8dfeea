name: weather
description: Current weather and forecasts anywhere, by Open-Meteo
tags: [forecast, temperature, rain]
url: https://api.open-meteo.com/v1
price: "0.002"
errorIf: [{ pointer: /error }]
tools:
  - name: forecast
    description: Temperature and wind now, and three days ahead, at a latitude and longitude. Geocode a place's name first.
    method: GET
    path: /forecast?current=temperature_2m,wind_speed_10m&daily=temperature_2m_max,precipitation_sum&forecast_days=3&timezone=auto
    input:
      type: object
      properties:
        latitude: { type: number, minimum: -90, maximum: 90, examples: [59.91] }
        longitude: { type: number, minimum: -180, maximum: 180, examples: [10.75] }
      required: [latitude, longitude]

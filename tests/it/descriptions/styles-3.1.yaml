openapi: 3.1.0
info:
  title: Tide tables
  description: Every parameter style, plain and exploded, with a word, a list and an object.
  version: "1"
servers:
  - url: https://tides.example
paths:
  /simple/{port}/{days}/{place}:
    get:
      operationId: pathSimple
      parameters:
        - { name: port, in: path, required: true, style: simple, schema: { type: string } }
        - { name: days, in: path, required: true, style: simple, schema: { $ref: "#/components/schemas/Days" } }
        - { name: place, in: path, required: true, explode: true, schema: { $ref: "#/components/schemas/Place" } }
  /label/{port}/{days}/{place}:
    get:
      operationId: pathLabel
      parameters:
        - { name: port, in: path, required: true, style: label, schema: { type: string } }
        - { name: days, in: path, required: true, style: label, explode: true, schema: { $ref: "#/components/schemas/Days" } }
        - { name: place, in: path, required: true, style: label, schema: { $ref: "#/components/schemas/Place" } }
  /matrix/{port}/{days}/{place}:
    get:
      operationId: pathMatrix
      parameters:
        - { name: port, in: path, required: true, style: matrix, schema: { type: string } }
        - { name: days, in: path, required: true, style: matrix, schema: { $ref: "#/components/schemas/Days" } }
        - { name: place, in: path, required: true, style: matrix, explode: true, schema: { $ref: "#/components/schemas/Place" } }
  /form:
    get:
      operationId: queryForm
      parameters:
        - { name: port, in: query, allowReserved: true, schema: { type: [string, "null"] } }
        - { name: days, in: query, style: form, explode: true, schema: { $ref: "#/components/schemas/Days" } }
        - { name: skip, in: query, style: form, explode: false, schema: { $ref: "#/components/schemas/Days" } }
        - { name: place, in: query, style: form, explode: true, schema: { $ref: "#/components/schemas/Place" } }
        - { name: near, in: query, style: form, explode: false, schema: { $ref: "#/components/schemas/Place" } }
  /delimited:
    get:
      operationId: queryDelimited
      parameters:
        - { name: days, in: query, style: spaceDelimited, explode: false, schema: { $ref: "#/components/schemas/Days" } }
        - { name: skip, in: query, style: pipeDelimited, explode: false, schema: { $ref: "#/components/schemas/Days" } }
        - { name: place, in: query, style: pipeDelimited, explode: false, schema: { $ref: "#/components/schemas/Place" } }
  /nested:
    get:
      operationId: queryNested
      parameters:
        - { name: place, in: query, style: deepObject, explode: true, schema: { $ref: "#/components/schemas/Place" } }
        - name: near
          in: query
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Place" }
  /headers:
    get:
      operationId: headersSimple
      parameters:
        - { name: X-Unit, in: header, schema: { const: metres } }
        - { name: X-Days, in: header, style: simple, schema: { $ref: "#/components/schemas/Days" } }
        - { name: X-Place, in: header, style: simple, explode: true, schema: { $ref: "#/components/schemas/Place" } }
  /cookies:
    get:
      operationId: cookiesForm
      parameters:
        - { name: port, in: cookie, schema: { type: string } }
        - { name: days, in: cookie, style: form, explode: false, schema: { $ref: "#/components/schemas/Days" } }
        - { name: place, in: cookie, style: form, explode: true, schema: { $ref: "#/components/schemas/Place" } }
components:
  schemas:
    Days:
      type: array
      items: { type: integer, exclusiveMinimum: 0, maximum: 31 }
      examples: [[1, 15]]
    Place:
      type: object
      properties:
        north: { type: number }
        east: { type: number }

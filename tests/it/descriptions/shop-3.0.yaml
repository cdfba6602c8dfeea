openapi: 3.0.3
info:
  title: Tea shop
  description: Sells loose tea by weight.
  version: "1"
servers:
  - url: https://{region}.tea.example/api
    variables:
      region: { default: eu, enum: [eu, us] }
security:
  - bearer: []
paths:
  /teas:
    get:
      operationId: listTeas
      summary: Lists the teas in stock
      tags: [teas]
      security: []
      parameters:
        - $ref: "#/components/parameters/Page"
        - { name: colour, in: query, schema: { $ref: "#/components/schemas/Colour" } }
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/Tea" } }
  /teas/{teaId}/label:
    parameters:
      - { name: teaId, in: path, required: true, schema: { type: string, pattern: "^[a-z-]+$" } }
    put:
      operationId: replaceLabel
      summary: Replaces the picture on the tin
      tags: [teas]
      requestBody:
        content:
          image/png:
            schema: { type: string, format: binary }
      responses:
        "204": { description: Replaced }
  /orders:
    post:
      operationId: placeOrder
      summary: Places an order
      tags: [orders]
      requestBody: { $ref: "#/components/requestBodies/Order" }
      responses:
        "201": { $ref: "#/components/responses/Order" }
  /orders/{orderId}:
    parameters:
      - $ref: "#/components/parameters/OrderId"
    get:
      operationId: readOrder
      summary: Reads an order
      tags: [orders]
      security:
        - key: []
        - oauth: [orders]
      responses:
        "200": { $ref: "#/components/responses/Order" }
    patch:
      operationId: replaceLines
      summary: Replaces the lines of an order
      tags: [orders]
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: array, minItems: 1, items: { $ref: "#/components/schemas/Line" } }
      responses:
        "200": { $ref: "#/components/responses/Order" }
  /orders/{orderId}/complaints:
    post:
      operationId: complain
      summary: Complains about an order
      tags: [orders]
      parameters:
        - $ref: "#/components/parameters/OrderId"
      requestBody:
        content:
          multipart/form-data:
            schema:
              type: object
              required: [text]
              properties:
                text: { type: string }
                photo: { type: string, format: binary }
            encoding:
              photo: { contentType: image/jpeg }
      responses:
        "202": { description: Noted }
  /newsletter:
    post:
      summary: Subscribes to the newsletter
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema:
              type: object
              properties:
                email: { type: string, format: email }
                colours: { type: array, items: { $ref: "#/components/schemas/Colour" } }
      responses:
        "204": { description: Subscribed }
components:
  securitySchemes:
    bearer: { type: http, scheme: bearer }
    key: { type: apiKey, in: query, name: key }
    oauth:
      type: oauth2
      flows:
        clientCredentials:
          tokenUrl: https://tea.example/token
          scopes: { orders: Read orders }
  parameters:
    OrderId: { name: orderId, in: path, required: true, schema: { type: integer, minimum: 1 } }
    Page: { name: page, in: query, schema: { type: integer, default: 1 } }
  requestBodies:
    Order:
      required: true
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Order" }
        application/xml:
          schema: { $ref: "#/components/schemas/Order" }
  responses:
    Order:
      description: The order
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Order" }
  schemas:
    Colour: { type: string, enum: [black, green, white] }
    Tea:
      type: object
      properties:
        id: { type: string }
        colour: { $ref: "#/components/schemas/Colour" }
    Line:
      type: object
      required: [teaId, grams]
      properties:
        teaId: { type: string, example: assam }
        grams: { type: number, minimum: 0, exclusiveMinimum: true, multipleOf: 25 }
    Address:
      type: object
      required: [street]
      properties:
        street: { type: string }
        floor: { type: integer, nullable: true }
    Order:
      allOf:
        - type: object
          required: [id, lines]
          properties:
            id: { type: integer, readOnly: true }
            lines: { type: array, items: { $ref: "#/components/schemas/Line" } }
        - type: object
          properties:
            delivery:
              oneOf:
                - $ref: "#/components/schemas/Address"
                - { type: string, enum: [collect] }

openapi: 3.0.3
info:
  title: Family trees
  description: Schemas that refer to themselves, directly and through each other.
  version: "1"
servers:
  - url: https://trees.example
paths:
  /people:
    post:
      operationId: addPerson
      summary: Adds a person with their relatives
      requestBody:
        required: true
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Person" }
      responses:
        "201":
          description: The person
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Person" }
  /households/{id}:
    put:
      operationId: replaceHousehold
      summary: Replaces a household
      parameters:
        - { name: id, in: path, required: true, schema: { type: string } }
      requestBody:
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Household" }
      responses:
        "204": { description: Replaced }
  /searches:
    post:
      operationId: search
      summary: Finds people by a nested filter
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                filter: { $ref: "#/components/schemas/Filter" }
                groups: { $ref: "#/components/schemas/Groups" }
      responses:
        "200":
          description: The matches, in their groups
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Groups" }
components:
  schemas:
    Person:
      type: object
      required: [name]
      properties:
        name: { type: string }
        mother: { $ref: "#/components/schemas/Person" }
        children: { type: array, items: { $ref: "#/components/schemas/Person" } }
        household: { $ref: "#/components/schemas/Household" }
    Household:
      type: object
      properties:
        town: { type: string }
        head: { $ref: "#/components/schemas/Head" }
    Head:
      allOf:
        - $ref: "#/components/schemas/Person"
        - type: object
          properties:
            since: { type: string, format: date }
    Filter:
      oneOf:
        - type: object
          required: [name]
          properties:
            name: { type: string }
        - type: object
          required: [all]
          properties:
            all: { type: array, items: { $ref: "#/components/schemas/Filter" } }
        - type: object
          required: [except]
          properties:
            except: { $ref: "#/components/schemas/Filter" }
    Groups:
      type: object
      additionalProperties: { $ref: "#/components/schemas/Groups" }

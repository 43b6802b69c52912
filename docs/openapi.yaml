openapi: 3.1.0
info:
  title: Cloche
  version: 0.1.0
  description: The routes that Cloche adds to E2B's API.
  license: { name: Apache-2.0, identifier: Apache-2.0 }
servers:
  - url: http://127.0.0.1:7700
security:
  - key: []
paths:
  /healthz:
    get:
      summary: Whether the server answers
      security: []
      responses:
        "200": { description: It does }
  /readyz:
    get:
      summary: Whether the zygote is warm and the pool has filled
      security: []
      responses:
        "200": { description: Ready }
        "503": { $ref: "#/components/responses/Error" }
  /cloche/v1/sandboxes/{id}/runs:
    parameters: [$ref: "#/components/parameters/Id"]
    get:
      summary: The last 100 runs, oldest first
      responses:
        "200":
          description: The runs
          content:
            application/json:
              schema: { type: array, items: { $ref: "#/components/schemas/Run" } }
        default: { $ref: "#/components/responses/Error" }
  /cloche/v1/sandboxes/{id}/variables:
    parameters: [$ref: "#/components/parameters/Id"]
    get:
      summary: The variables of a Python context, and the names that it has lost
      parameters:
        - { name: context_id, in: query, schema: { type: string }, description: The default context if absent }
      responses:
        "200":
          description: The variables
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Variables" }
        default: { $ref: "#/components/responses/Error" }
  /cloche/v1/sandboxes/{id}/hibernate:
    parameters: [$ref: "#/components/parameters/Id"]
    post:
      summary: Write a checkpoint and end the sandbox's processes
      responses:
        "200":
          description: The checkpoint is on the disk
          content:
            application/json:
              schema:
                type: object
                required: [left_out]
                properties:
                  left_out:
                    type: array
                    items:
                      type: object
                      properties: { context: { type: string }, name: { type: string }, reason: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /cloche/v1/sandboxes/{id}/wake:
    parameters: [$ref: "#/components/parameters/Id"]
    post:
      summary: Restore a hibernated sandbox. A paused one stays paused
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                any_image: { type: boolean, description: "Use the server's image, even at the cost of the variables" }
      responses:
        "204": { description: It is awake }
        default: { $ref: "#/components/responses/Error" }
  /cloche/v1/sandboxes/{id}/links:
    parameters: [$ref: "#/components/parameters/Id"]
    post:
      summary: A URL that lets a browser reach one port
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [port]
              properties:
                port: { type: integer, minimum: 1, maximum: 65535 }
                ttl_s: { type: integer, minimum: 1, maximum: 604800, default: 3600 }
      responses:
        "201":
          description: The link
          content:
            application/json:
              schema:
                type: object
                required: [url, expires_at]
                properties: { url: { type: string, format: uri }, expires_at: { type: string, format: date-time } }
        default: { $ref: "#/components/responses/Error" }
components:
  securitySchemes:
    key: { type: apiKey, in: header, name: X-API-Key }
  parameters:
    Id: { name: id, in: path, required: true, schema: { type: string } }
  responses:
    Error:
      description: The request failed
      content:
        application/json:
          schema:
            type: object
            required: [code, message]
            properties: { code: { type: integer }, message: { type: string } }
  schemas:
    Run:
      type: object
      properties:
        context_id: { type: string }
        execution_count: { type: integer }
        started_at: { type: string, format: date-time }
        error: { type: [string, "null"], description: "The error's name, or Abandoned if the client left first" }
        files:
          type: array
          items: { type: object, properties: { path: { type: string }, size: { type: integer } } }
        files_omitted: { type: integer }
        truncated:
          type: [object, "null"]
          properties: { bytes: { type: integer }, path: { type: [string, "null"] } }
        state:
          type: object
          properties:
            generation: { type: integer }
            variables: { enum: [kept, rolled_back, checkpoint, lost] }
            protected: { type: boolean }
            reason: { type: [string, "null"] }
            lost: { type: array, items: { type: string } }
        usage:
          type: [object, "null"]
          properties: { wall_ms: { type: number }, cpu_ms: { type: number }, peak_memory_bytes: { type: integer } }
    Variables:
      type: object
      properties:
        context_id: { type: string }
        generation: { type: integer }
        variables:
          type: array
          items:
            type: object
            required: [name, type]
            properties:
              name: { type: string }
              type: { type: string }
              shape: { type: array, items: { type: integer } }
              length: { type: integer }
              size_bytes: { type: integer }
              value: { type: string }
        omitted: { type: integer }
        lost:
          type: array
          items:
            type: object
            properties:
              name: { type: string }
              reason: { type: string }
              at: { type: string, format: date-time }
              code: { type: string, description: The code that had defined it }

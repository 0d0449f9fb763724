# The proxy's words in the OpenAPI document. This is a Django template, which schema.py fills in and reads.

# By the ledger's name for each.
operations:
  chat:
    summary: Create a chat completion
    description: >-
      **Positions**, after `prefix.body.`: `tools[i]`, then `messages[i]`. `fieldsHashingOrder` can change that order,
      on this interface alone.


      **Breakpoints**: `custom_fields.cache_breakpoint`, `cache_control` or `prompt_cache_breakpoint`, on a tool, a
      message or one of its parts.


      With `autoCachingSupported` on the deployment every position is a candidate for a pin. With only
      `cacheSupported`, the marked ones are.
  create_message:
    summary: Create a message
    description: >-
      **Positions**, after `prefix.body.`: `tools[i]`, `system[i]`, then `messages[i].content[j]`.


      **Breakpoints**: `cache_control` on or within a tool or a block. At the top level it marks the last position.
      With `cacheMarkers: auto` on the deployment, Warmgate marks a request that has none, and `cacheTtl` sets the
      lifetime of every marker.


      With `autoCachingSupported` on the deployment every position is a candidate for a pin. With only
      `cacheSupported`, the marked ones are. A request that names a container or encrypted content goes to the account
      that made it. `thread` is not supported.
  create_response:
    summary: Create a response
    description: >-
      **Positions**, after `prefix.body.`: `tools[i]`, `instructions[0]`, then `input[i]`.


      **Breakpoints**: none, so a pin needs `autoCachingSupported` on the deployment.


      A request that names a stored response, an item, a container, a generated image or encrypted content goes to an
      upstream of the account that made it, and to no other. `conversation` is not supported, and a WebSocket upgrade
      gets 426.
  embeddings: {summary: Create embeddings, description: "Balanced, retried, limited and charged, and never pinned."}
  compact: {summary: Compact a conversation, description: Routed and charged like a new response.}
  count_tokens: {summary: Count a message's tokens, description: &free "Reads and writes no pin, and is not charged."}
  count_input_tokens: {summary: Count a response's input tokens, description: *free}
  retrieve_response:
    summary: Retrieve a response
    description: &stored Goes to the upstream that made the response. An unknown id, or another project's, gets 404.
  delete_response: {summary: Delete a response, description: *stored}
  cancel_response: {summary: Cancel a response, description: *stored}
  list_input_items: {summary: List a response's input items, description: *stored}
  model: {summary: Retrieve a deployment, description: One that this key may not call gets 404.}
  models:
    summary: List deployments
    description: "Those that this key may call: on this provider's interfaces, or in DIAL's lists on any."

errors:
  400: The request is malformed, a header has a bad value, a field cannot be translated for the upstream, or
    `previous_response_id` is not known to this project.
  401: &no_key The client key is missing, unknown, revoked or expired.
  403: The key's roles may not call the deployment.
  404: There is no such deployment or stored state, or the deployment does not serve this interface.
  408: The body arrived too slowly.
  409: No upstream is left of the account that holds the stored state.
  413: The body has more than {{ max_mib }} MiB, decoded, or more than {{ max_positions }} positions.
  415: The body's Content-Encoding is not gzip, deflate or zstd.
  429: A limit of the key's roles is reached, or no upstream had room within the deployment's `maxWaitSeconds`.
  502: No upstream could be reached or gave an answer, or its account has a fault, which the message names.
  503: No upstream is enabled, the gateway is overloaded or stopping, or stored state cannot be looked up.
  504: The upstream did not answer in time.

# An answer's, by its status.
headers:
  usual: &usual
    X-Warmgate-Request-Id:
      schema: &text {type: string}
      description: Names the request in the ledger, the log and the admin.
  relayed:
    <<: *usual
    X-Warmgate-Deployment: {schema: *text, description: "The deployment that answered, if a fallback did."}
    X-Warmgate-Budget-Remaining:
      schema: &number {type: number}
      description: The USD left of the key's tightest budget, if it has one.
    X-Warmgate-Upstream: {schema: *text, description: The id of the upstream that answered.}
    X-Warmgate-Route:
      schema: {type: string, enum: [{{ routes|join:", " }}]}
      description: |-
        Why it was chosen.{% for route, why in routes.items %}

        `{{ route }}`: {{ why }}{% endfor %}
    X-UPSTREAM-ATTEMPTS: {schema: {type: integer}, description: "The number of upstream calls, from 1."}
  401: {}  # It comes before the request has an id.
  409: &advice
    <<: *usual
    x-should-retry:
      schema: *text
      description: "`false` if the SDKs should not retry, as for a limit longer than a minute."
  429:
    <<: *advice
    Retry-After: {schema: *text, description: "When to try again: in seconds, unless an upstream gave a date."}

parameters:
  routing:
    - name: X-DIAL-CACHE-POLICY
      in: header
      schema: {type: string, enum: [{{ policies|join:", " }}]}
      description: What follows when the pinned upstream fails. `availability-priority` tries each other upstream once.
        `cache-priority` tries the same one again, after short waits. `cost-priority` waits for room if that is cheaper
        than to move. It is the default on a direct deployment, and `availability-priority` behind an adapter, unless
        the deployment sets another.
    - name: X-UPSTREAM-ID
      in: header
      schema: *text
      description: Sends the request to this upstream, in one attempt. An unknown or disabled id gets 400.
  Anthropic:
    - name: anthropic-version
      in: header
      schema: {type: string, example: "2023-06-01"}
      description: Passed on. Anthropic requires it.
  paging:
    - {name: limit, in: query, schema: {type: integer}}
    - {name: after_id, in: query, schema: *text}
    - {name: before_id, in: query, schema: *text}

security: &security [bearer: [], api-key: [], x-api-key: []]
azure_tag: &azure_tag Responses, as Azure's clients call it

document:
  info:
    title: Warmgate
    version: "{{ version }}"
    description: |
      Warmgate sends each conversation back to the upstream whose prompt cache holds it.

      Requests and answers are the provider's own. Only the fields that Warmgate reads are listed here; all others pass
      unchanged to an upstream that speaks the same interface. For any other upstream, chat completions, Messages and
      stateless Responses are translated. Every route also answers without its
      `/openai` or `/anthropic` prefix, and without `/v1`.

      Press **Authorize** and give your client key. The examples then name a deployment that you may call, in place of
      `YOUR-DEPLOYMENT`.
  tags: [{% for each in interfaces %}name: {{ each.label }}, {% endfor %}name: Models, name: Your key, name: *azure_tag,
    {% if has_admin %}name: Management{% endif %}]
  paths:
    /v1/key:
      get:
        operationId: get_v1_key
        tags: [Your key]
        summary: See this key's spend and limits
        description: Requests under way are not counted yet.
        security: *security
        parameters: [{name: user, in: query, schema: *text, description: For limits that are per user.}]
        responses:
          "200":
            description: The key that made this request.
            content: {application/json: {schema: {$ref: "#/components/schemas/OwnKey"}}}
          "401":
            description: *no_key
            content: &error {application/json: {schema: {$ref: "#/components/schemas/OpenAIError"}}}
          "503": {description: The database is not answering., content: *error}

security_schemes:
  bearer: {type: http, scheme: bearer, description: A client key. Any one of the three forms will do.}
  api-key: {type: apiKey, in: header, name: api-key}
  x-api-key: {type: apiKey, in: header, name: x-api-key}

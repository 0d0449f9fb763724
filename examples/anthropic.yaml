# Two Anthropic accounts that share the load, a spare one, and a team with a budget.
models:
  sonnet:
    overrideName: claude-sonnet-4-5
    interfaces:
      anthropicMessages: {}
    cacheMarkers: auto # Marks the requests of clients that set no cache_control themselves.
    pricing: # USD per token; check the provider's price list.
      unit: token
      prompt: 0.000003
      completion: 0.000015
      cacheRead: 0.0000003
      cacheWrite: 0.00000375
      cacheWriteLong: 0.000006
    upstreams:
      - id: east
        baseUrl: https://api.anthropic.com
        key: ${EAST_KEY}
        weight: 3
      - id: west
        baseUrl: https://api.anthropic.com
        key: ${WEST_KEY}
      - id: spare
        baseUrl: https://api.anthropic.com
        key: ${SPARE_KEY}
        tier: 1

keys:
  ${TEAM_KEY}:
    project: search
    roles: [eng]

roles:
  eng:
    limits:
      sonnet:
        minute: 400000
        requestHour: 600
    costLimit:
      day: 50

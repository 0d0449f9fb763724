models:
  # An Azure OpenAI deployment: complete URLs, and the key in the api-key header.
  gpt:
    overrideName: my-gpt-deployment
    pricing: {prompt: 0.000002, completion: 0.000008, cacheRead: 0.0000005} # USD per token; check the price list.
    upstreams:
      - id: sweden
        endpoint: https://my-resource.openai.azure.com/openai/deployments/my-gpt-deployment/chat/completions?api-version=2024-10-21
        responsesEndpoint: https://my-resource.openai.azure.com/openai/v1/responses
        authHeader: api-key
        key: ${AZURE_KEY}

  # Two vLLM servers that need no key.
  qwen:
    overrideName: Qwen/Qwen3-32B
    pricing: {unit: none} # Free, as opposed to a price that nobody has given.
    interfaces:
      openaiChatCompletions: {}
    upstreams:
      - id: gpu-1
        baseUrl: http://gpu-1.internal:8000/v1
      - id: gpu-2
        baseUrl: http://gpu-2.internal:8000/v1

keys:
  ${TEAM_KEY}:
    project: search

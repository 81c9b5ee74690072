keys:
  secretName: llm-keys
config: |
  store redis redis://redis:6379
  target own http://vllm:8000/v1 {
    provider vllm
    model llama
    replicas a
  }
  target hosted https://api.example.com/v1 {
    api_key {file./keys/hosted}
    model llama
    tier 1
  }
  tenant apps {
    key {file./keys/apps}
  }

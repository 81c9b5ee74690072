# Two Azure regions share gpt-4o. Behind them stand OpenAI, and then another model.
x-azure: &azure
  model: azure/prod-4o
  api_version: "2024-10-21"

model_list:
  - model_name: gpt-4o
    litellm_params:
      <<: *azure
      api_base: https://acme-east.openai.azure.com/
      api_key: os.environ/AZURE_EAST_KEY
      rpm: 900
  - model_name: gpt-4o
    litellm_params:
      <<: *azure
      model: azure/gpt-4o
      api_base: https://acme-sweden.openai.azure.com/openai/deployments/gpt-4o/chat/completions?api-version=2024-10-21
      api_key: os.environ/AZURE_SWEDEN_KEY
      rpm: 300
  - model_name: direct-4o
    litellm_params:
      model: gpt-4o
      organization: org-acme
    model_info:
      max_input_tokens: 128000
  - model_name: claude
    litellm_params:
      model: anthropic/claude-sonnet-4-5
      api_key: os.environ/ANTHROPIC_API_KEY
      temperature: 0.2
  - model_name: embed
    litellm_params:
      model: openai/text-embedding-3-small
      organization: org-acme
  - model_name: pictures
    litellm_params:
      model: openai/dall-e-3

router_settings:
  fallbacks:
    - gpt-4o: [direct-4o]
    - direct-4o: [claude, retired]
  model_group_alias:
    best: claude
  num_retries: 2

litellm_settings:
  drop_params: true
  success_callback: [langfuse]

general_settings:
  master_key: os.environ/MASTER_KEY
  database_url: postgresql://litellm:hunter2@db/litellm

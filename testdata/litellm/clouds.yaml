# One model on three clouds, in order, and servers of one's own.
credential_list:
  - credential_name: foundry
    credential_values:
      api_base: https://acme.services.ai.azure.com/anthropic/v1/messages
      api_key: os.environ/FOUNDRY_KEY

model_list:
  - model_name: claude
    litellm_params:
      model: bedrock/converse/us.anthropic.claude-sonnet-4-5-20250929-v1:0
      aws_region_name: us-east-1
      aws_role_name: arn:aws:iam::123456789012:role/llm
      aws_access_key_id: os.environ/AWS_ACCESS_KEY_ID
      aws_secret_access_key: hunter2
      order: 1
  - model_name: claude
    litellm_params:
      model: vertex_ai/claude-sonnet-4-5@20250929
      vertex_project: os.environ/GCP_PROJECT
      vertex_location: europe-west1
      vertex_credentials: /etc/llm/google.json
      order: 2
  - model_name: claude
    litellm_params:
      model: azure_ai/claude-sonnet-4-5
      litellm_credential_name: foundry
  - model_name: llama
    litellm_params: {model: hosted_vllm/meta-llama/Llama-3.3-70B-Instruct, api_base: "http://gpu-1:8000/v1", weight: 0.75, max_parallel_requests: 32}
  - model_name: llama
    litellm_params:
      model: openai/meta-llama/Llama-3.3-70B-Instruct
      api_base: http://gpu-2:8000/v1/
      weight: 0.25
      extra_headers: {X-Team: search and ads}
  - model_name: llama
    litellm_params: {model: "ollama_chat/llama3.3:70b", api_base: os.environ/OLLAMA_URL}
  - model_name: gemini-*
    litellm_params: {model: gemini/gemini-*}
  - model_name: groq/*
    litellm_params: {model: groq/*}
  - model_name: "*"
    litellm_params: {model: openai/*}
  - model_name: nova
    litellm_params: {model: "bedrock/amazon.nova-pro-v1:0"}

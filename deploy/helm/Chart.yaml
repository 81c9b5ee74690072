apiVersion: v2
name: caddy-llm-failover
description: Keeps LLM traffic inside its latency objective when a region or provider fails
type: application
version: 0.1.0

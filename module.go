// Package llmfailover is a Caddy plugin that keeps LLM traffic inside its
// latency objective when a region or provider fails.
package llmfailover

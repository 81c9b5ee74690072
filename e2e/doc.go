// Package e2e tests a real Caddy binary with the official OpenAI and Anthropic
// SDKs and with real llama.cpp servers. It is a module of its own so that the
// SDKs stay out of users' builds.
package e2e

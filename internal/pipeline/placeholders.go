package pipeline

import (
	"strings"

	"github.com/caddyserver/caddy/v2"
)

const (
	placeholderUUID = "http.request.uuid"
	// proxyPrefix starts the placeholders that each attempt has for itself.
	proxyPrefix = "http.reverse_proxy."
)

// placeholder gives the request its {llm.*} values, and the winner's {http.reverse_proxy.*}.
func (c *call) placeholder(key string) (any, bool) {
	if strings.HasPrefix(key, proxyPrefix) && c.winner != nil {
		return c.winner.replacer.Get(key)
	}
	switch key {
	case "llm.model":
		return c.request.Model, true
	case "llm.api":
		return c.request.API.Name, true
	case "llm.stream":
		return c.request.Stream, true
	case "llm.tools":
		return c.request.Tools, true
	case "llm.prompt_tokens":
		return c.request.PromptTokens, true
	case "llm.class":
		return c.class, true
	}
	return "", strings.HasPrefix(key, "llm.")
}

// newAttemptReplacer falls back to the request's replacer, except for what an attempt owns.
func (c *call) newAttemptReplacer() *caddy.Replacer {
	replacer := caddy.NewEmptyReplacer()
	replacer.Map(func(key string) (any, bool) {
		switch {
		case key == placeholderUUID:
			return c.id, true
		case strings.HasPrefix(key, proxyPrefix), strings.HasPrefix(key, "http.vars."), strings.HasPrefix(key, "http.response.header."):
			return nil, false
		}
		return c.replacer.Get(key)
	})
	return replacer
}

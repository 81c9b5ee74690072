package pipeline

import (
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	placeholderUUID = "http.request.uuid"
	// proxyPrefix starts the placeholders that each attempt has for itself.
	proxyPrefix = "http.reverse_proxy."
)

// placeholder gives the request its {llm.*} values, and the winner's {http.reverse_proxy.*}.
func (c *call) placeholder(key string) (any, bool) {
	if strings.HasPrefix(key, proxyPrefix) && c.answered != nil {
		return c.answered.replacer.Get(key)
	}
	name, ours := strings.CutPrefix(key, "llm.")
	if !ours {
		return nil, false
	}
	switch name {
	case "request_id":
		return c.id, true
	case "tenant":
		return c.caller.name(), true
	case "class":
		return c.terms.Class, true
	case "attempts":
		return c.reply.sent.Load(), true
	case "degraded":
		return strings.Join(c.reply.degraded, ", "), true
	case "outcome":
		return string(c.record.Outcome), true
	case "ttft_ms":
		if c.record.FirstToken > 0 {
			return float64(c.record.FirstToken), true
		}
	case "target", "region":
		return place(name, c.Clients[c.record.Target]), true
	}
	return bodyPlaceholder(c.request, name), true
}

func bodyPlaceholder(request *wire.Request, name string) any {
	if request == nil {
		return ""
	}
	switch name {
	case "model":
		return request.Model
	case "api":
		return request.API.Name
	case "stream":
		return request.Stream
	case "tools":
		return request.Tools
	case "prompt_tokens":
		return request.PromptTokens
	}
	return ""
}

func place(name string, client *upstream.Client) string {
	switch {
	case client == nil:
		return ""
	case name == "region":
		return client.Region
	}
	return client.Name
}

// newReplacer falls back to the request's replacer, except for what an attempt owns.
func (a *attempt) newReplacer() *caddy.Replacer {
	replacer := caddy.NewEmptyReplacer()
	replacer.Map(func(key string) (any, bool) {
		switch {
		case key == placeholderUUID:
			return a.contest.id, true
		case key == "llm.target", key == "llm.region":
			return place(strings.TrimPrefix(key, "llm."), a.client), true
		case strings.HasPrefix(key, proxyPrefix), strings.HasPrefix(key, "http.vars."), strings.HasPrefix(key, "http.response.header."):
			return nil, false
		}
		return a.contest.replacer.Get(key)
	})
	return replacer
}

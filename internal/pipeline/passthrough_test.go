package pipeline_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestACallersKeyGoesOnInTheHeaderThatItCameIn(t *testing.T) {
	const entraToken = "eyJhbGciOi.payload.signature"
	for _, tc := range []struct{ options, sentIn, sent, wantIn, want string }{
		{"provider anthropic", "Authorization", "Bearer oauth-token", "Authorization", "Bearer oauth-token"},
		{"provider anthropic", "X-Api-Key", "own-key", "X-Api-Key", "own-key"},
		{"provider azure", "Authorization", "Bearer " + entraToken, "Authorization", "Bearer " + entraToken},
		{"provider azure", "Api-Key", "own-key", "Api-Key", "own-key"},
		// A key moves only to a target that would not read it where it came.
		{"provider azure", "Authorization", "Bearer own-key", "Api-Key", "own-key"},
		{"provider vllm", "X-Api-Key", "own-key", "Authorization", "Bearer own-key"},
		{"provider anthropic\nauth X-Gateway-Key", "Authorization", "Bearer own-key", "X-Gateway-Key", "own-key"},
	} {
		t.Run(tc.options+" "+tc.sentIn, func(t *testing.T) {
			a := newTarget(t, streams(claudeStream))
			p := startProxy(t, a.block("a", tc.options, "apis messages", "api_key passthrough"))
			p.post("/v1/messages", streamBody, tc.sentIn, tc.sent).from("a", 1)
			got := a.seen()[0].Header
			if all := got.Get("Authorization") + got.Get("X-Api-Key") + got.Get("Api-Key") + got.Get("X-Gateway-Key"); got.Get(tc.wantIn) != tc.want || all != tc.want {
				t.Errorf("the target got %v, want only %s: %s", got, tc.wantIn, tc.want)
			}
		})
	}
}

func TestTheHeadersThatSayWhomToBillGoOnlyWithTheCallersKey(t *testing.T) {
	a, b := newTarget(t, answers(http.StatusServiceUnavailable, "")), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, "client_key_header Anthropic-Tenant", a.block("a", "api_key passthrough"), b.block("b", "tier 1", "api_key our-own-key"), tenantBlock("acme"))
	billing := []string{"OpenAI-Project", "proj", "OpenAI-Organization", "org", "Anthropic-Workspace-Id", "space"}
	p.chat(append(billing, "Authorization", "Bearer own-key", "Anthropic-Tenant", "acme-secret")...).from("b", 2)
	own, ours := a.seen()[0].Header, b.seen()[0].Header
	for i := 0; i < len(billing); i += 2 {
		if own.Get(billing[i]) != billing[i+1] || ours.Get(billing[i]) != "" {
			t.Errorf("%s: a got %v, and b %v", billing[i], own, ours)
		}
	}
	if own.Get("Anthropic-Tenant") != "" {
		t.Errorf("the tenant's key reached the provider: %v", own)
	}
}

func TestACallersOwnRateLimitIsToldUnchangedOnEveryTry(t *testing.T) {
	const limited = `{"type":"error","error":{"type":"rate_limit_error","message":"This week's allowance is spent"}}`
	for _, k := range kindsOfCall {
		t.Run(k.name, func(t *testing.T) {
			a := newTarget(t, answers(http.StatusTooManyRequests, limited,
				"Retry-After", "250000", "Anthropic-Ratelimit-Unified-Status", "rejected", "X-Should-Retry", "false"))
			p := startProxy(t, a.block("a", "api_key passthrough"))
			for range 3 {
				p.post(k.path, k.body, "Authorization", "Bearer own-key").is(limited).has("LLM-Attempts", "1").
					has("Retry-After", "250000").has("Anthropic-Ratelimit-Unified-Status", "rejected").has("X-Should-Retry", "false")
			}
			if strings.Contains(p.log(), "own-key") {
				t.Error("the log holds the caller's key")
			}
		})
	}
}

func TestACallerWhoseOwnKeyIsLimitedStillGetsTheFallback(t *testing.T) {
	a, b := newTarget(t, answers(http.StatusTooManyRequests, errorBody("rate_limit_exceeded", "slow down"))), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a", "api_key passthrough"), b.block("b", "tier 1", "use_on failure"))
	p.chat("Authorization", "Bearer own-key").from("b", 2)
}

package pipeline_test

import (
	"net/http"
	"strings"
	"testing"
	"time"
)

func withContent(block string) string {
	return `{"model":"m","max_tokens":5,"messages":[{"role":"user","content":[` + block + `]}]}`
}

func TestACloudThatLacksAFeatureIsPassedOverWithItsReason(t *testing.T) {
	s := newSky(t, time.Hour)
	endpoint, block := s.keyed("bedrock_invoke")
	b := newTarget(t, answers(http.StatusOK, claudeAnswer))
	p := startProxy(t, block, b.block("b", "tier 1", "provider anthropic", "use_on failure"))
	for feature, request := range map[string]struct{ body, beta string }{
		"tool:web_search":     {with(`"tools":[{"name":"mine"},{"type":"web_search_20250305","name":"web_search"}]`, claudeBody), ""},
		"field:mcp_servers":   {with(`"mcp_servers":[{"name":"x"}]`, claudeBody), ""},
		"field:cache_control": {with(`"cache_control":{"type":"ephemeral"}`, claudeBody), ""},
		"source:file":         {withContent(`{"type":"document","source":{"type":"file","file_id":"file_1"}}`), ""},
		"source:url":          {withContent(`{"type":"tool_result","content":[{"type":"image","source":{"type":"url","url":"u"}}]}`), ""},
		"beta:files-api":      {claudeBody, "context-1m-2025-08-07, files-api-2025-04-14"},
	} {
		p.explanation(request.body, "Anthropic-Beta", request.beta).says("it lacks " + feature)
		p.post(messagesPath, request.body, "Anthropic-Beta", request.beta).from("b", 1)
		if got := b.seen()[len(b.seen())-1]; got.body != request.body || got.Header.Get("Anthropic-Beta") != request.beta {
			t.Errorf("%s: b got %v %s", feature, got.Header, got.body)
		}
	}
	if calls := endpoint.Received(); len(calls) > 0 {
		t.Errorf("the cloud got %+v", calls)
	}
	// Words in a prompt, a tool of the caller's own and an empty list are no features.
	innocent := with(`"mcp_servers":[],"tools":[{"name":"web_search","input_schema":{"source":{"type":"url"}}}]`, withContent(`{"type":"text","text":"\"source\":{\"type\":\"url\"}"}`))
	p.post(messagesPath, innocent).from("bedrock_invoke", 1)
}

func TestAFeatureThatNoTargetHasIsNamedInTheError(t *testing.T) {
	_, block := newSky(t, time.Hour).keyed("vertex")
	p := startSite(t, "llm_proxy {\npass /v1/rerank\n}", noProbes+block+classBlock("default", ladder("async 1h", "reply busy")))
	p.post(messagesPath, with(`"tools":[{"type":"code_execution_20250825"}]`, claudeBody), "Prefer", "respond-async").
		fails(http.StatusBadRequest, "unsupported_feature").says("Target vertex: it lacks tool:code_execution.")
	p.post("/v1/rerank", claudeBody).fails(http.StatusBadRequest, "unsupported_feature").says("the route /rerank")
}

func TestAFeatureThatACloudRefusesMovesOnlyThatRequest(t *testing.T) {
	endpoint, block := newSky(t, time.Hour).keyed("bedrock_invoke")
	p := startProxy(t, block, newTarget(t, answers(http.StatusOK, claudeAnswer)).block("b", "tier 1"))
	endpoint.Script(answers(http.StatusBadRequest, `{"message":"invalid beta flag"}`, "X-Amzn-Errortype", "ValidationException"))
	for range 8 {
		p.post(messagesPath, claudeBody, "Anthropic-Beta", "brand-new-2030-01-01").from("b", 2)
	}
	endpoint.Script(nil)
	p.post(messagesPath, claudeBody).from("bedrock_invoke", 1)
}

func TestAnOperatorAmendsWhatATargetLacks(t *testing.T) {
	endpoint, block := newSky(t, time.Hour).keyed("bedrock",
		"supports tool:web_search beta:mcp-client-2025-11-20", "lacks field:output_config", "drop_betas harmless files-api")
	p := startProxy(t, block, newTarget(t, answers(http.StatusOK, claudeAnswer)).block("b", "tier 1"))
	p.post(messagesPath, with(`"output_config":{"effort":"low"}`, claudeBody)).from("b", 1)
	p.post(messagesPath, claudeBody, "Anthropic-Beta", "mcp-client-2025-04-04").from("b", 1)
	p.post(messagesPath, with(`"tools":[{"type":"web_search_20250305","name":"web_search"}]`, claudeBody),
		"Anthropic-Beta", "harmless-2030-01-01,mcp-client-2025-11-20,files-api-2025-04-14,harmless-not").from("bedrock", 1)
	if got := lastAt(t, endpoint).Header.Get("Anthropic-Beta"); got != "mcp-client-2025-11-20,harmless-not" {
		t.Errorf("the cloud got the betas %q", got)
	}
}

func TestAJobWaitsForTheTargetThatHasItsFeature(t *testing.T) {
	endpoint, block := newSky(t, time.Hour).keyed("bedrock")
	b := newTarget(t, isDown)
	p := startProxy(t, "store file "+t.TempDir()+"/store.db", block, b.block("b", "tier 1"), classBlock("default", ladder("async 1h")))
	job := p.post(messagesPath, claudeBody, "Prefer", "respond-async", "Anthropic-Beta", "files-api-2025-04-14").header.Get("Location")
	b.set(answers(http.StatusOK, claudeAnswer))
	eventually(t, "the job is done", func() bool { return strings.Contains(p.do(http.MethodGet, job, nil).body, "end_turn") })
	if calls := endpoint.Received(); len(calls) > 0 {
		t.Errorf("the cloud got %+v", calls)
	}
}

func TestAGlobalProfileIsNeverLocal(t *testing.T) {
	s := newSky(t, time.Hour)
	_, global := s.keyed("bedrock", "model m global.anthropic.claude")
	_, open := s.keyed("bedrock_invoke", "model *", "label residency eu")
	home := newTarget(t, answers(http.StatusOK, claudeAnswer))
	p := startProxy(t, "local_region eu", global, home.block("home"))
	for range 10 {
		p.post(messagesPath, claudeBody).from("home", 1)
	}
	home.set(isDown)
	p.post(messagesPath, claudeBody, "X-Failover", "same-region").has("LLM-Target", "home")
	p.post(messagesPath, claudeBody).has("LLM-Target", "bedrock").has("LLM-Region", "global")

	// With no local region, every other target would count as local.
	p.reload("llm_proxy", global)
	p.post(messagesPath, claudeBody, "X-Failover", "same-region").fails(http.StatusBadRequest, "unsupported_feature").says("anywhere")

	p.reload("llm_proxy {\nrequire residency eu\n}", open)
	p.post(messagesPath, strings.Replace(claudeBody, `"m"`, `"eu.anthropic.claude"`, 1)).from("bedrock_invoke", 1)
	p.post(messagesPath, strings.Replace(claudeBody, `"m"`, `"global.anthropic.claude"`, 1)).fails(http.StatusBadRequest, "unsupported_feature").says("anywhere")
}

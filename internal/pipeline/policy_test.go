package pipeline_test

import (
	"fmt"
	"strings"
	"testing"
)

func TestRegionRules(t *testing.T) {
	for _, test := range []struct{ rule, header, want string }{
		{"allow", "", "far"},
		{"allow", "Same-Region", "near"},
		{"allow", "none", "a"},
		{"opt_in", "", "near"},
		{"opt_in", "cross-region-allowed", "far"},
		{"opt_in", "cross-region-allowed, same-region", "near"},
		{"deny", "cross-region-allowed", "near"},
	} {
		t.Run(test.rule+" "+test.header, func(t *testing.T) {
			a, ok := newTarget(t, answers(429, "")), newTarget(t, streams(wholeStream("ok")))
			p := startProxy(t, "local_region us", ok.block("far", "region eu"), a.block("a"), ok.block("near", "region us", "tier 1"),
				classBlock("default", "cross_region "+test.rule))
			for range 2 {
				p.chat("X-Failover", test.header).has("LLM-Target", test.want)
			}
		})
	}
}

func TestClassifyAndRequire(t *testing.T) {
	us, eu := newTarget(t, answers(200, `{}`)), newTarget(t, answers(200, `{}`))
	p := startSite(t, `
		@batch header X-Workload batch
		@agents expression {llm.tools} && {llm.model} == "m" && {llm.prompt_tokens} > 0
		@personal header X-Data-Class personal
		llm_proxy {
			classify @batch batch
			classify @agents agents
			require @personal residency eu
		}`,
		noProbes+us.block("us", "model m", "model us-only")+eu.block("eu", "tier 1", "label residency eu")+classBlock("batch", "total p95 5m")+classBlock("agents", "priority 1"))
	withTools := `{"model":"m","tools":[{}]}`
	p.post(chatPath, plainBody).from("us", 1).has("LLM-Class", "default")
	p.post(chatPath, withTools).has("LLM-Class", "agents")
	p.post(chatPath, withTools, "X-Workload", "batch").has("LLM-Class", "batch")

	personal := []string{"X-Data-Class", "personal"}
	before := len(us.seen())
	p.post(chatPath, plainBody, personal...).from("eu", 1)
	p.post(chatPath, `{"model":"us-only"}`, personal...).fails(403, "no_permitted_target")
	p.post(chatPath, `{"model":"m","models":["elsewhere"]}`, personal...).fails(403, "reroute_forbidden")
	eu.set(answers(503, errorBody("down", "down")))
	for range 10 {
		p.post(chatPath, plainBody, personal...).fails(503, "down")
	}
	wantRequests(t, us, before)
}

func TestWeightsShareConversationsAndEachStaysPut(t *testing.T) {
	s := newTarget(t, answers(200, `{}`))
	p := startProxy(t, s.block("light"), s.block("heavy", "weight 3"))
	const conversations = 200
	heavy := 0
	for i := range conversations {
		opening := fmt.Sprintf(`{"model":"m","messages":[{"role":"user","content":"topic %d"}`, i)
		first := p.post(chatPath, opening+`]}`).header.Get("LLM-Target")
		p.post(chatPath, opening+`,{"role":"assistant","content":"yes"},{"role":"user","content":"more"}]}`).from(first, 1)
		heavy += strings.Count(first, "heavy")
	}
	if heavy < 130 || heavy > 170 {
		t.Errorf("a weight of 3 in 4 got %d of %d conversations", heavy, conversations)
	}
}

func TestALargerWindowDoesNotOpenAnotherRegion(t *testing.T) {
	a, b := newTarget(t, answers(400, errorBody("context_length_exceeded", "too long"))), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a", "region us"), b.block("b", "region eu", "tier 1", "model m {\ncontext_window 32000\n}"))
	p.chat("X-Failover", "same-region").fails(400, "context_length_exceeded")
	p.chat().from("b", 2)
}

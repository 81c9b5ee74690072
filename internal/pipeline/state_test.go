package pipeline_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const (
	responsesPath = "/v1/responses"
	allAPIs       = "apis chat responses messages"
	firstTurn     = `{"model":"m","input":"hi"}`
)

func issues(id string) http.HandlerFunc {
	return answers(http.StatusOK, fmt.Sprintf(`{"id":%q,"object":"response","output":[]}`, id))
}

func nextTurn(id string) string { return fmt.Sprintf(`{"model":"m","previous_response_id":%q}`, id) }

// issuedByFallback starts a proxy whose second choice has issued resp_b to acme.
func issuedByFallback(t *testing.T, a, b *target, more ...string) *proxy {
	t.Helper()
	p := startProxy(t, a.block("a", allAPIs), b.block("b", allAPIs, "tier 1", "state_group pair"), tenantBlock("acme"), tenantBlock("other"), strings.Join(more, "\n"))
	p.drain(http.MethodPost, "a")
	p.post(responsesPath, firstTurn, as("acme")...).from("b", 1)
	p.drain(http.MethodDelete, "a")
	return p
}

func TestAResponseStaysWithItsTargetAndTenant(t *testing.T) {
	a, b := newTarget(t, issues("resp_a")), newTarget(t, issues("resp_b"))
	p := issuedByFallback(t, a, b)
	p.post(responsesPath, nextTurn("resp_b"), as("acme")...).from("b", 1)
	for _, call := range [][2]string{
		{http.MethodGet, "/resp_b"}, {http.MethodGet, "/resp_b/input_items?limit=3"}, {http.MethodPost, "/resp_b/cancel"}, {http.MethodDelete, "/resp_b"},
	} {
		p.do(call[0], responsesPath+call[1], nil, as("other")...).fails(http.StatusNotFound, "state_not_found")
		p.do(call[0], responsesPath+call[1], nil, as("acme")...).from("b", 1)
		if got := b.seen()[len(b.seen())-1]; got.Method != call[0] || got.RequestURI != responsesPath+call[1] {
			t.Errorf("%v reached b as %s %s", call, got.Method, got.RequestURI)
		}
	}
	p.post(responsesPath, nextTurn("resp_b"), as("other")...).fails(http.StatusNotFound, "state_not_found")
	p.post(responsesPath, nextTurn("resp_unknown"), as("acme")...).fails(http.StatusNotFound, "state_not_found")

	// A response that the provider has forgotten is nothing against it.
	b.set(answers(http.StatusNotFound, errorBody("not_found", "No such response.")))
	for range 6 {
		p.do(http.MethodGet, responsesPath+"/resp_b", nil, as("acme")...).fails(http.StatusNotFound, "not_found").has("LLM-Attempts", "1")
	}
	p.status().holds("lineups.0.targets.1.admitted", "true")
	b.set(resets)
	p.post(responsesPath, nextTurn("resp_b"), as("acme")...).fails(http.StatusBadGateway, "upstream_unreachable")
	wantRequests(t, a, 0)
}

func TestStateMovesOnlyWithinItsGroup(t *testing.T) {
	a, b, c := newTarget(t, issues("resp_a")), newTarget(t, issues("resp_b")), newTarget(t, issues("resp_c"))
	p := issuedByFallback(t, a, b, c.block("c", allAPIs, "tier 2", "state_group pair"), targetBlock("d", a.URL, allAPIs, "model elsewhere"))
	b.set(isDown)
	p.post(responsesPath, nextTurn("resp_b"), as("acme")...).from("c", 2)
	p.post(responsesPath, `{"model":"elsewhere","previous_response_id":"resp_b"}`, as("acme")...).fails(http.StatusBadRequest, "state_elsewhere")
	wantRequests(t, a, 0)
}

func TestAFileStaysWithTheFirstChoiceEvenWhenThatIsOut(t *testing.T) {
	a, b := newTarget(t, isDown), newTarget(t, issues("resp_b"))
	p := startProxy(t, a.block("a", allAPIs), b.block("b", allAPIs, "tier 1"))
	for range 6 {
		p.post(responsesPath, `{"model":"m","input":[{"role":"user","content":[{"type":"input_file","file_id":"file-1"}]}]}`).fails(http.StatusInternalServerError, "down")
	}
	wantRequests(t, b, 0)
	p.post(responsesPath, firstTurn).has("LLM-Target", "b")
}

func TestSignedReasoningReturnsToItsIssuerUntouched(t *testing.T) {
	event := func(kind, fields string) string {
		return fmt.Sprintf("event: %s\ndata: {\"type\":%q%s}\n\n", kind, kind, fields)
	}
	thinks := streams(event("content_block_start", `,"index":0,"content_block":{"type":"thinking","thinking":""}`) +
		event("content_block_delta", `,"index":0,"delta":{"type":"signature_delta","signature":"c2ln/b"}`) +
		event("content_block_stop", `,"index":0`) + event("message_delta", `,"delta":{"stop_reason":"end_turn"}`) + event("message_stop", ""))
	a, b := newTarget(t, thinks), newTarget(t, thinks)
	p := startProxy(t, a.block("a", allAPIs), b.block("b", allAPIs, "tier 1"))
	p.drain(http.MethodPost, "a")
	p.post("/v1/messages", streamBody).from("b", 1)
	p.drain(http.MethodDelete, "a")
	turn := `{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":[{"type":"thinking","thinking":"","signature":"c2ln\/b"}]},{"role":"user","content":"go on"}]}`
	p.post("/v1/messages", turn).from("b", 1)
	if got := b.seen()[1].body; got != turn {
		t.Errorf("b got %s", got)
	}
}

func TestPinsAndDrainsSurviveARestartAndPinsExpire(t *testing.T) {
	a, b := newTarget(t, issues("resp_a")), newTarget(t, issues("resp_b"))
	app := []string{a.block("a", allAPIs), b.block("b", allAPIs, "tier 1"), "store file " + filepath.Join(t.TempDir(), "store.db")}
	t.Run("before", func(t *testing.T) {
		p := startProxy(t, app...)
		p.drain(http.MethodPost, "a")
		p.post(responsesPath, firstTurn).from("b", 1)
	})
	p := startProxy(t, append(app, "pin_ttl 1s")...)
	p.do(http.MethodGet, "/v1/models", nil)
	p.status().holds("targets.#.drained", "[true,false]")
	p.drain(http.MethodDelete, "a")
	p.post(responsesPath, nextTurn("resp_b")).from("b", 1)
	p.post(responsesPath, firstTurn).from("a", 1)
	eventually(t, "the pin expires", func() bool {
		return p.do(http.MethodGet, responsesPath+"/resp_a/input_items", nil).status == http.StatusNotFound
	})
}

func TestAFixedReplyLeavesAChainOfResponsesWhole(t *testing.T) {
	a, b := newTarget(t, issues("resp_a")), newTarget(t, issues("resp_b"))
	p := issuedByFallback(t, a, b, classBlock("default", ladder("reply Busy.")))
	p.drain(http.MethodPost, "b")
	busy := p.post(responsesPath, nextTurn("resp_b"), as("acme")...).has("LLM-Degraded", "reply")
	p.drain(http.MethodDelete, "b")
	p.post(responsesPath, nextTurn(busy.at("id")), as("acme")...).from("b", 1)
}

func TestAConversationStaysItsTenantsWhenItsTargetIsGone(t *testing.T) {
	a := newTarget(t, answers(http.StatusOK, `{"id":"resp_a","object":"response","conversation":{"id":"conv_1"},"output":[]}`))
	tenants, turn := tenantBlock("acme")+tenantBlock("other"), `{"model":"m","conversation":"conv_1"}`
	p := startProxy(t, a.block("a", allAPIs), tenants)
	p.post(responsesPath, turn, as("acme")...).from("a", 1)
	p.reload("llm_proxy", a.block("renamed", allAPIs), tenants)
	p.post(responsesPath, turn, as("other")...).fails(http.StatusNotFound, "state_not_found")
	p.post(responsesPath, turn, as("acme")...).from("renamed", 1)
}

func TestACachedResponseDecidesWhileTheStoreIsDown(t *testing.T) {
	redis := testenv.StartRedis(t)
	p := issuedByFallback(t, newTarget(t, issues("resp_a")), newTarget(t, issues("resp_b")), "store redis "+redis.URL())
	redis.Kill()
	const file = `"input":[{"role":"user","content":[{"type":"input_file","file_id":"file-1"}]}]`
	// Only the store knows whether the file is another workspace's.
	p.post(responsesPath, `{"model":"m","previous_response_id":"resp_b",`+file+`}`, as("acme")...).fails(http.StatusServiceUnavailable, "store_unavailable")
	p.post(responsesPath, `{"model":"m","previous_response_id":"resp_b","input":[{"encrypted_content":"unseen"}]}`, as("acme")...).from("b", 1)
	p.post(responsesPath, `{"model":"m",`+file+`}`, as("acme")...).fails(http.StatusServiceUnavailable, "store_unavailable")
}

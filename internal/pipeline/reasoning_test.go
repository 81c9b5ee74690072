package pipeline_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

// boundTurns holds, by path, a turn whose history has reasoning that is bound to its issuer by the text "c2VjcmV0".
var boundTurns = map[string]string{
	"/v1/messages": `{"model":"m","max_tokens":9,"messages":[{"role":"user","content":"hi"},{"role":"assistant","content":[{"type":"thinking","thinking":"hm","signature":"c2VjcmV0"},{"type":"text","text":"yes"}]},{"role":"user","content":"go on"}]}`,
	responsesPath:  `{"model":"m","input":[{"role":"user","content":"hi"},{"type":"reasoning","encrypted_content":"c2VjcmV0"},{"role":"assistant","content":"yes"},{"role":"user","content":"go on"}]}`,
}

// takesTurns answers on either API. If it has a refusal, it gives that for reasoning.
func takesTurns(refusal string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		switch {
		case refusal != "" && strings.Contains(string(body), "c2VjcmV0"):
			answers(http.StatusBadRequest, refusal)(w, r)
		case strings.HasSuffix(r.URL.Path, "/messages"):
			answers(http.StatusOK, `{"type":"message","content":[{"type":"text","text":"ok"}],"stop_reason":"end_turn"}`)(w, r)
		default:
			answers(http.StatusOK, `{"id":"resp_1","object":"response","status":"completed","output":[{"type":"message","content":[{"type":"output_text","text":"ok"}]}]}`)(w, r)
		}
	}
}

func TestASessionLeavesAHolderThatIsDown(t *testing.T) {
	for path, turn := range boundTurns {
		for name, refusal := range map[string]string{"accepted": "", "refused": errorBody("invalid_encrypted_content", "no"), "refused in unknown words": oddRejection} {
			t.Run(path+" "+name, func(t *testing.T) {
				a, b := newTarget(t, takesTurns("")), newTarget(t, takesTurns(refusal))
				p := startProxy(t, a.block("a", allAPIs), b.block("b", allAPIs, "tier 1"))
				p.post(path, turn).from("a", 1)
				a.set(isDown)
				got := p.post(path, turn).has("LLM-Target", "b")
				if first := b.seen()[0].body; first != turn {
					t.Errorf("b first got %s", first)
				}
				if refusal == "" {
					got.has("LLM-Degraded", "")
					wantRequests(t, b, 1)
					return
				}
				got.has("LLM-Degraded", "drop_reasoning")
				if second := b.seen()[1].body; got.status != http.StatusOK || !strings.Contains(second, "yes") {
					t.Errorf("status %d after b got %s", got.status, second)
				}
			})
		}
	}
}

func TestARequestThatIsHeldToATargetThatIsDownSaysSo(t *testing.T) {
	turn := boundTurns["/v1/messages"]
	withFile := strings.Replace(turn, `"go on"`, `[{"type":"document","source":{"type":"file","file_id":"file_1"}}]`, 1)
	for name, c := range map[string]struct{ class, body, failover, by string }{
		"bound_reasoning stay": {"bound_reasoning stay", turn, "", "state"},
		"a file too":           {"", withFile, "", "state"},
		"no failover":          {"", plainBody, "none", "no_failover"},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, isDown), newTarget(t, takesTurns(""))
			p := startProxy(t, a.block("a", allAPIs), b.block("b", allAPIs, "tier 1"), classBlock("default", "max_attempts 3", c.class))
			got := p.post("/v1/messages", c.body, "X-Failover", c.failover)
			if message := got.at("error.message"); got.status != http.StatusInternalServerError || !strings.Contains(message, "held to a, which is down") {
				t.Errorf("got %d %s", got.status, got.body)
			}
			eventually(t, "the record names the hold", func() bool {
				record := p.ask(http.MethodGet, "/llm_failover/requests/"+got.header.Get("LLM-Request-Id"), "")
				return record.at("held.by") == c.by && record.at("held.targets") == `["a"]`
			})
			wantRequests(t, b, 0)
		})
	}
}

package wire_test

import (
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	thought  = `{"type":"thinking","thinking":"hm","signature":"c2ln"}`
	toolUse  = `{"type":"tool_use","id":"t"}`
	toolDone = `{"role":"user","content":[{"type":"tool_result","tool_use_id":"t"}]}`
)

func says(blocks ...string) string {
	return `{"role":"assistant","content":[` + strings.Join(blocks, ",") + `]}`
}

func geminiCall(signature string) string {
	return `{"role":"assistant","tool_calls":[{"id":"t","extra_content":{"google":{"thought_signature":"` + signature + `"}}}]}`
}

func TestWithoutReasoning(t *testing.T) {
	const encrypted = `{"type":"reasoning","id":"rs_1","encrypted_content":"gAAA"}`
	for name, tc := range map[string]struct {
		api        string
		sent, want []string
	}{
		"thinking":         {"messages", []string{ask, says(thought, `{"type":"redacted_thinking","data":"a"}`, toolUse), toolDone}, []string{ask, says(toolUse), toolDone}},
		"nothing else":     {"messages", []string{ask, says(thought, thought), ask}, []string{ask, ask}},
		"between the rest": {"messages", []string{ask, says(toolUse, thought, toolUse, thought)}, []string{ask, says(toolUse, toolUse)}},
		"items": {
			"responses",
			[]string{`{"id":"msg_0","role":"assistant"}`, encrypted, `{"type":"function_call","id":"fc_1","call_id":"c"}`, encrypted, `{"id":"msg_1","role":"assistant"}`},
			[]string{`{"id":"msg_0","role":"assistant"}`, `{"type":"function_call","call_id":"c"}`, `{"role":"assistant"}`},
		},
		"details": {"chat", []string{`{"reasoning_details":[{"data":"a","format":"openai-responses-v1"}],"role":"assistant","thinking_blocks":[` + thought + `]}`}, []string{`{"role":"assistant"}`}},
		"Gemini":  {"chat", []string{geminiCall("c2ln")}, []string{geminiCall("skip_thought_signature_validator")}},
	} {
		original := readAs(t, tc.api, conversationRequest(tc.api, tc.sent))
		got, changed := original.WithoutReasoning()
		if want := conversationRequest(tc.api, tc.want); !changed || string(got.Body()) != string(want) {
			t.Errorf("%s: got %s, %v, want %s", name, got.Body(), changed, want)
		}
		if reread := readAs(t, tc.api, got.Body()); len(got.State) > 0 || len(reread.State) > 0 || len(original.State) == 0 {
			t.Errorf("%s: the state went from %v to %v, and the body names %v", name, original.State, got.State, reread.State)
		}
	}
}

func TestACompactionIsNotReasoning(t *testing.T) {
	if got, changed := mustRead(t, wire.Responses, `{"model":"m","input":[{"type":"compaction","encrypted_content":"gAAA"}]}`).WithoutReasoning(); changed {
		t.Errorf("got %s", got.Body())
	}
}

func TestPlaceholdersBindNothing(t *testing.T) {
	const uuid = "0f1e2d3c4b5a69788796a5b4c3d2e1f0"
	for api, element := range map[string]string{
		"messages":  says(`{"type":"thinking","thinking":"hm","signature":"` + uuid + `"}`),
		"responses": `{"type":"reasoning","id":"rs_1","encrypted_content":"The user says hello."}`,
		"chat":      geminiCall("skip_thought_signature_validator"),
	} {
		read := readAs(t, api, conversationRequest(api, []string{element}))
		if _, changed := read.WithoutReasoning(); changed || read.State != nil {
			t.Errorf("%s: it names %v, and removing reasoning changes it: %v", api, read.State, changed)
		}
	}
	stream := `data: {"type":"content_block_delta","delta":{"signature":"` + uuid + `"}}` + "\n\n" + `data: {"type":"content_block_stop"}` + "\n\n"
	if issued := issuedBy(t, wire.Messages, []byte(stream)); issued != nil {
		t.Errorf("a stream issues %v", issued)
	}
}

func TestTrimTakesThinkingThatIsSignedOverWhatItDrops(t *testing.T) {
	long := says(`{"type":"thinking","signature":"c2ln","thinking":"`+strings.Repeat("hm ", 400)+`"}`, toolUse)
	const claude, encrypted = `{"role":"assistant","reasoning_details":[{"signature":"c2ln"}]}`, `{"type":"reasoning","encrypted_content":"gAAA"}`
	for name, tc := range map[string]struct {
		api        string
		limit      int
		sent, want []string
	}{
		"in the current turn":    {"messages", 1, []string{ask, answer, ask, says(thought, toolUse), toolDone}, []string{ask, says(toolUse), toolDone}},
		"its room is counted":    {"messages", 100, []string{ask, answer, ask, long, toolDone, answer, ask}, []string{ask, says(toolUse), toolDone, answer, ask}},
		"not if nothing is lost": {"messages", 1, []string{ask, long, toolDone}, []string{ask, long, toolDone}},
		"Claude behind chat":     {"chat", 1, []string{ask, claude, ask, claude}, []string{ask, `{"role":"assistant"}`}},
		"not Gemini's":           {"chat", 1, []string{ask, answer, ask, geminiCall("c2ln")}, []string{ask, geminiCall("c2ln")}},
		"not OpenAI's":           {"responses", 1, []string{ask, answer, ask, encrypted, answer}, []string{ask, encrypted, answer}},
	} {
		got, _ := trimBody(t, tc.api, conversationRequest(tc.api, tc.sent), tc.limit)
		if want := conversationRequest(tc.api, tc.want); string(got) != string(want) {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestEditsCombine(t *testing.T) {
	r := readAs(t, "messages", conversationRequest("messages", []string{ask, says(thought, toolUse), toolDone, answer, ask, says(thought, toolUse), toolDone}))
	r, _ = r.WithoutReasoning()
	r, _ = r.Trimmed(1)
	r, _ = r.Capped(5, "")
	if want := request(`"messages":[` + ask + "," + says(toolUse) + "," + toolDone + `],"max_tokens":5`); string(r.Body()) != string(want) || r.MaxOutput != 5 {
		t.Errorf("got %s with a limit of %d, want %s", r.Body(), r.MaxOutput, want)
	}
}

package translate

import (
	"errors"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	patchTool            = `{"type":"custom","name":"patch","description":"Edits.","format":{"type":"grammar","syntax":"lark","definition":"start: \"***\""}}`
	searchToolDefinition = `{"type":"tool_search","execution":"client","parameters":{"type":"object"}}`
	searchTurn           = `{"type":"tool_search_call","call_id":"s","execution":"client","arguments":{"query":"docs"}},{"type":"tool_search_output","call_id":"s","execution":"client",` +
		`"tools":[{"type":"namespace","name":"docs","tools":[{"type":"function","name":"find","defer_loading":true}]}]}`
)

func TestADeferredToolIsOfferedWhileItIsLoaded(t *testing.T) {
	const (
		found = `,{"role":"assistant","content":[{"type":"tool_use","id":"a","name":"search","input":{}}]},` +
			`{"role":"user","content":[{"type":"tool_result","tool_use_id":"a","content":[{"type":"tool_reference","tool_name":"one"}]}]}`
		changed = `,{"role":"system","content":[{"type":"tool_addition","tool":{"type":"tool_reference","name":"two"}},{"type":"tool_removal","tool":{"type":"tool_reference","name":"search"}}]}`
	)
	request := func(history string) string {
		return `{"model":"m","tools":[{"name":"search"},{"name":"one","defer_loading":true},{"name":"two","defer_loading":true}],"messages":[{"role":"user","content":"hi"}` + history + `]}`
	}
	for history, offered := range map[string]string{"": `["search"]`, found: `["search","one"]`, found + changed: `["one","two"]`} {
		wantAt(t, messagesToChat.request(t, request(history)), "tools.#.function.name", offered)
	}
	wantAt(t, messagesToChat.request(t, request(found)), "messages.2.content", `"The tool one is now available."`)
	messagesToChat.wantRefused(t, request(`,{"role":"system","content":[{"type":"tool_addition","tool":{"type":"mcp_toolset_reference"}}]}`), "messages.content.tool_addition")
}

func TestACustomToolGoesAsAFunctionOnceItsGrammarIsIgnored(t *testing.T) {
	const patch = "*** \"a\\b\"\n+é"
	d := responsesToChat.ignoring("tools.format")
	request := d.hello(`"stream":true,"tools":[` + patchTool + `]`)
	if told := gjson.Get(d.request(t, request), "tools.0.function.description").Str; !strings.HasPrefix(told, "Edits.") || !strings.HasSuffix(told, `start: "***"`) {
		t.Errorf("the model is told %q", told)
	}

	arguments := js(map[string]string{"input": patch})
	out, err := play(d.newAnswer(request), callChunk(0, "call_a", "patch", arguments[:12]), callChunk(0, "", "", arguments[12:]), lastChunk("tool_calls"))
	if err != nil {
		t.Fatal(err)
	}
	item := hearStream(t, wire.Responses, out).history
	wantAt(t, item, "[type,id,name,input]", js([]string{"custom_tool_call", "ctc_a1b20", "patch", patch}))

	next := `{"model":"m","input":[{"role":"user","content":"hi"},` + item + `,{"type":"custom_tool_call_output","call_id":"call_a","output":"Done."}]}`
	wantAt(t, responsesToMessages.request(t, next), "messages.[1.content.0.input.input,2.content.0.content.0.text]", js([]string{patch, "Done."}))

	for _, wrong := range []string{`{"patch":"a"}`, `{"input":"a","more":1}`, `{"input":1}`} {
		out, err := play(d.newAnswer(request), callChunk(0, "call_a", "patch", wrong), lastChunk("tool_calls"))
		if !errors.Is(err, errBadArguments) || strings.Contains(out, ".done") {
			t.Errorf("%s gave %v after %s", wrong, err, out)
		}
	}
}

func TestTheCallersOwnToolSearchGoesAsAFunction(t *testing.T) {
	d := responsesToChat
	out, err := play(d.newAnswer(d.hello(`"stream":true,"tools":[`+searchToolDefinition+`]`)), callChunk(0, "call_a", "tool_search", "{\n\"query\":\"docs\"}"), lastChunk("tool_calls"))
	if err != nil {
		t.Fatal(err)
	}
	wantAt(t, hearStream(t, wire.Responses, out).history, "[type,execution,arguments]", `["tool_search_call","client",{"query":"docs"}]`)

	written := d.request(t, `{"model":"m","tools":[`+searchToolDefinition+`],"input":[{"role":"user","content":"hi"},`+searchTurn+`,`+searchTurn+`]}`)
	wantAt(t, written, "[tools.#.function.name,messages.2.content]", `[["tool_search","docs__find"],"The tool docs__find is now available."]`)
}

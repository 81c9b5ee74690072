package translate

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// agentTurn has the fields that an agent sends, or that its documentation and source show it to, with short texts of our own.
func agentTurn(t testing.TB, api *wire.API) string {
	t.Helper()
	name := map[*wire.API]string{wire.Chat: "opencode", wire.Messages: "claude-code", wire.Responses: "codex"}[api]
	body, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	if err != nil {
		t.Fatal(err)
	}
	return string(body)
}

func TestClaudeCodeTurn(t *testing.T) {
	written := messagesToChat.request(t, agentTurn(t, wire.Messages))
	wantAt(t, written, "@keys", `["model","stream","max_tokens","stream_options","reasoning_effort","user","tools","messages"]`)
	wantAt(t, written, "[model,reasoning_effort,tools.0.function.name]", `["qwen","low","Read"]`)
	wantEqual(t, len(gjson.Get(written, "user").Str), 24)
	wantAt(t, written, "messages", `[
		{"role":"system","content":"You are a coding agent.\n\nBe brief."},
		{"role":"user","content":[{"type":"text","text":"Fix the build."},{"type":"text","text":"Plan mode is off."}]},
		{"role":"assistant","content":"Looking.","reasoning_content":"Read it first.",
			"tool_calls":[{"type":"function","id":"toolu_01A","function":{"name":"Read","arguments":"{\"path\":\"go.mod\"}"}}]},
		{"role":"tool","tool_call_id":"toolu_01A","content":"Error: No such file."}]`)
}

func TestCodexTurn(t *testing.T) {
	turn := agentTurn(t, wire.Responses)
	wantAt(t, responsesToMessages.request(t, turn), "@this", `{"model":"claude-opus-5","stream":true,"max_tokens":32000,
		"thinking":{"type":"adaptive","display":"summarized"},"output_config":{"effort":"medium"},
		"tools":[{"name":"exec_command","description":"Runs a command.","input_schema":`+gjson.Get(turn, "tools.0.parameters").Raw+`},
			{"name":"mcp__docs__search","description":"The manual.\n\nFinds a page.","input_schema":{"type":"object","properties":{}}}],
		"tool_choice":{"type":"auto","disable_parallel_tool_use":true},
		"system":[{"type":"text","text":"You are a coding agent."},{"type":"text","text":"The sandbox is read-only."}],
		"messages":[{"role":"user","content":[{"type":"text","text":"Fix the build."}]},
			{"role":"assistant","content":[{"type":"text","text":"Looking."},{"type":"tool_use","id":"call_abc","name":"mcp__docs__search","input":{}}]},
			{"role":"user","content":[{"type":"tool_result","tool_use_id":"call_abc","content":[{"type":"text","text":"One page."}],"cache_control":{"type":"ephemeral"}}]}]}`)

	out, err := play(responsesToChat.newAnswer(turn), callChunk(0, "call_xyz", "mcp__docs__search", "{}"), lastChunk("tool_calls"))
	if err != nil {
		t.Fatal(err)
	}
	wantAt(t, hearStream(t, wire.Responses, out).history, "[namespace,name]", `["mcp__docs","search"]`)
}

func TestOpencodeTurn(t *testing.T) {
	written := chatToMessages.request(t, agentTurn(t, wire.Chat))
	wantAt(t, written, "@keys", `["model","stream","max_tokens","temperature","tools","tool_choice","system","messages"]`)
	wantAt(t, written, "messages.#.content.#.type", `[["text"],["tool_use"],["tool_result"]]`)
}

// objectPaths lists the objects of a document, with and without the indexes of their lists.
func objectPaths(at gjson.Result, path, field string, visit func(path, field string)) {
	if at.IsObject() {
		visit(path, field)
	} else if !at.IsArray() {
		return
	}
	for key, inner := range at.ForEach {
		if at.IsObject() {
			objectPaths(inner, path+key.Str+".", field+key.Str+".", visit)
		} else {
			objectPaths(inner, path+key.String()+".", field, visit)
		}
	}
}

func TestAnUnknownFieldIsRefusedAtAnyDepthUntilItIsIgnored(t *testing.T) {
	// These are carried whole, or are hints as a whole.
	whole := regexp.MustCompile(`(input_schema|parameters|content\.input|cache_control|metadata|metadata_passthrough|summary)\.`)
	for _, d := range directions {
		turn, refused := agentTurn(t, d.from), 0
		plain := d.request(t, turn)
		objectPaths(gjson.Parse(turn), "", "", func(path, field string) {
			if whole.MatchString(field) {
				return
			}
			body := setRaw(turn, path+"novel", "{}")
			if strings.HasSuffix(field, "caller.") {
				d.wantRefused(t, body, "messages.content.caller")
				return
			}
			d.wantRefused(t, body, field+"novel")
			wantEqual(t, d.ignoring(field+"novel").request(t, body), plain)
			refused++
		})
		if refused < 10 {
			t.Errorf("%v: only %d places were tried", d, refused)
		}
	}
}

func TestWhatChangesTheAnswerIsRefused(t *testing.T) {
	for d, members := range map[*direction][]string{
		&chatToMessages: {
			`"n":2`, `"seed":1`, `"logprobs":true`, `"frequency_penalty":0.5`, `"logit_bias":{"1":2}`, `"modalities":["audio"]`, `"functions":[]`,
			`"verbosity":"low"`, `"temperature":"0.5"`, `"Temperature":1`, `"top_p":1,"top_p":0`, `"reasoning_effort":"some"`, `"tool_choice":"required"`,
			`"stream_options.include_obfuscation":true`,
		},
		&messagesToChat:           {`"inference_geo":"us"`, `"container":"c"`, `"mcp_servers":[]`, `"thinking":{"type":"deep"}`},
		{wire.Messages, toOpenAI}: {`"top_k":5`, `"stop_sequences":["a","b","c","d","e"]`},
		&responsesToChat: {
			`"previous_response_id":"resp_1"`, `"conversation":"c"`, `"store":true`, `"background":true`, `"prompt":{"id":"p"}`,
			`"include":["message.output_text.logprobs"]`, `"tool_choice":{"type":"allowed_tools"}`,
		},
	} {
		for _, member := range members {
			d.wantRefused(t, d.hello(member), strings.Split(member, `"`)[1])
		}
	}
	chatToMessages.wantRefused(t, `{"model":"m","messages":[{"role":"user","name":"ann","content":"hi"}]}`, "messages.name")
	chatToMessages.wantRefused(t, `{"model":"m","messages":[{"role":"user","content":[{"type":"input_audio"}]}]}`, "messages.content.input_audio")
	chatToMessages.wantRefused(t, `{"model":"m","messages":[{"role":"user","content":["hi"]}]}`, "messages.content")
	chatToMessages.wantRefused(t, `{"model":"m"}`, "the body")
	responsesToChat.wantRefused(t, `{"model":"m","input":[{"type":"item_reference","id":"msg_1"}]}`, "input.item_reference")
	responsesToChat.wantRefused(t, `{"model":"m","input":[{"role":"user","content":[{"type":"input_image","file_id":"f"}]}]}`, "input.content.input_image")
	messagesToChat.wantRefused(t, messagesToChat.hello(`"context_management":{"edits":[{"type":"compact_20260112"}]}`), "context_management.edits.compact_20260112")
}

func TestHintsAndNullsChangeNothing(t *testing.T) {
	for _, d := range directions {
		turn := agentTurn(t, d.from)
		plain := d.request(t, turn)
		wantEqual(t, d.request(t, setRaw(turn, "novel", "null")), plain)
		for field, values := range hints[d.from] {
			if strings.Contains(field, ".") {
				continue
			}
			if values == nil {
				values = []string{`{"any":1}`}
			}
			for _, given := range values {
				wantEqual(t, d.request(t, setRaw(turn, field, given)), plain)
			}
		}
	}
	chatToMessages.request(t, chatToMessages.hello(`"n":1.0,"presence_penalty":0.0,"modalities":[ "text" ]`))
}

func TestTheDocsListExactlyTheHints(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "translation.md"))
	if err != nil {
		t.Fatal(err)
	}
	for api, table := range hints {
		var listed, known []string
		for _, row := range regexp.MustCompile(`(?m)^\| `+api.Name+` \| (.*) \| Left out.*\|$`).FindAllStringSubmatch(string(page), -1) {
			for _, code := range regexp.MustCompile("`([^`]+)`").FindAllStringSubmatch(row[1], -1) {
				listed = append(listed, code[1])
			}
		}
		for field, values := range table {
			if values == nil {
				known = append(known, field)
			}
			for _, given := range values {
				known = append(known, field+": "+given)
			}
		}
		slices.Sort(listed)
		slices.Sort(known)
		wantEqual(t, listed, known)
	}
}

func TestIgnore(t *testing.T) {
	d := responsesToChat
	body := d.hello(`"temperature":0.3,"tools":[{"type":"web_search","external_web_access":false},{"type":"function","name":"f"}]`)
	wantAt(t, d.ignoring("tools.web_search", "temperature").request(t, body), "{temperature,tools.#.function.name}", `{"name":["f"]}`)

	// One target's list does not hold for the next.
	source := d.open(body)
	defer source.Release()
	for _, ignore := range [][]string{{"tools.web_search"}, nil, {"tools.web_search"}} {
		_, obstacle := source.Check(d.ignoring(ignore...).to)
		wantEqual(t, obstacle == nil, ignore != nil)
	}
	for field, want := range map[string]bool{"seed": true, "tools.web_search": true, "messages": false, "max_tokens": false, "": false, "a..b": false, "tools[0]": false} {
		wantEqual(t, MayIgnore(field), want)
	}
}

func TestAnObstacleIsSafeToShow(t *testing.T) {
	_, obstacle := chatToMessages.try(t, chatToMessages.hello(`"\u001b[2J<b> `+strings.Repeat("x", 500)+`":"secret"`))
	if shown := obstacle.Error(); len(shown) > 140 || strings.ContainsAny(shown, `\<[`) || strings.Contains(shown, "secret") {
		t.Errorf("shown as %s", shown)
	}
}

func TestEffort(t *testing.T) {
	for thinking, want := range map[string]string{
		`"thinking":{"type":"enabled","budget_tokens":1024}`: `"low"`, `"thinking":{"type":"enabled","budget_tokens":10000}`: `"medium"`,
		`"thinking":{"type":"enabled","budget_tokens":31999}`: `"high"`, `"thinking":{"type":"disabled"}`: `"none"`,
		`"thinking":{"type":"adaptive"}`: "", `"output_config":{"effort":"max"}`: `"high"`,
	} {
		wantAt(t, messagesToChat.request(t, messagesToChat.hello(thinking)), "reasoning_effort", want)
	}
	d := chatToMessages
	wantAt(t, d.request(t, d.hello(`"reasoning_effort":"none"`)), "{thinking,output_config}", `{"output_config":{"effort":"low"}}`)
	wantAt(t, d.request(t, d.hello(`"reasoning_effort":"high","tool_choice":"required","tools":[`+weather+`]`)), "{thinking,output_config}", `{"output_config":{"effort":"high"}}`)
	for model, want := range map[string]string{
		"claude-3-7-sonnet-latest": "enabled", "claude-sonnet-4-20250514": "enabled", "claude-opus-4@20250514": "enabled", "claude-opus-4-1": "enabled",
		"us.anthropic.claude-haiku-4-5-20251001-v1:0": "enabled", "claude-sonnet-4-6": "adaptive", "claude-haiku-5-5": "adaptive", "my-deployment": "adaptive",
	} {
		d.to.Model = model
		wantAt(t, d.request(t, d.hello(`"reasoning_effort":"high"`)), "thinking.type", js(want))
	}
}

func TestFilesAndFormatsOfResponses(t *testing.T) {
	const schema = `{"type":"object","properties":{},"additionalProperties":false}`
	body := `{"model":"m","user":"ann@example.com","text":{"format":{"type":"json_schema","name":"n","description":"A list.","strict":true,"schema":` + schema + `}},
		"input":[{"role":"user","content":[{"type":"input_file","filename":"a.pdf","file_data":"data:application/pdf;base64,QUJD"}]}]}`
	written := responsesToMessages.request(t, body)
	wantAt(t, written, "messages.0.content", `[{"type":"document","title":"a.pdf","source":{"type":"base64","media_type":"application/pdf","data":"QUJD"}}]`)
	wantAt(t, written, "output_config.format.schema", setRaw(schema, "description", `"A list."`))
	wantEqual(t, strings.Contains(written, "@"), false)
	written = responsesToChat.request(t, body)
	wantAt(t, written, "messages.0.content", `[{"type":"file","file":{"filename":"a.pdf","file_data":"data:application/pdf;base64,QUJD"}}]`)
	wantAt(t, written, "response_format.json_schema", `{"name":"n","description":"A list.","strict":true,"schema":`+schema+`}`)
}

func TestASmallRequestCannotBecomeAHugeOne(t *testing.T) {
	functions := strings.Repeat(`{"type":"function","name":"f"},`, 2000) + `{"type":"function","name":"f"}`
	responsesToChat.wantRefused(t, responsesToChat.hello(`"tools":[{"type":"namespace","name":"n","description":"`+strings.Repeat("x", 1000)+`","tools":[`+functions+`]}]`), "tools")
	chatToMessages.wantRefused(t, chatToMessages.hello(`"metadata":[`+strings.Repeat("0,", mostValues)+`0]`), "the body")
}

func TestVia(t *testing.T) {
	for _, c := range []struct {
		caller *wire.API
		spoken []string
		want   *wire.API
	}{
		{wire.Chat, []string{"messages"}, wire.Messages},
		{wire.Chat, []string{"messages", "chat"}, nil},
		{wire.Messages, []string{"embeddings", "responses", "chat"}, wire.Chat},
		{wire.Responses, []string{"messages", "chat"}, wire.Messages},
		{wire.Chat, []string{"responses"}, nil},
		{wire.Completions, []string{"chat"}, nil},
	} {
		if got := Via(c.caller, c.spoken); got != c.want {
			t.Errorf("%s at a target that speaks %v goes by %v", c.caller.Name, c.spoken, got)
		}
	}
}

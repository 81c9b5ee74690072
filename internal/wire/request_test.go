package wire_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// nested returns a request whose deepest array is at depth, the body itself being 1.
func nested(depth int) string {
	return `{"model":"m","a":` + strings.Repeat("[", depth-1) + strings.Repeat("]", depth-1) + `}`
}

var refusals = map[string]struct{ body, code, hint string }{
	"empty":                {" \n", "invalid_json", "empty"},
	"cut short":            {`{"model":"m","a":"secret`, "invalid_json", "ends too early"},
	"trailing comma":       {"{\n\"model\":\"é\",}", "invalid_json", "line 2, column 13"},
	"two documents":        {`{"model":"m"}{}`, "invalid_json", "line 1, column 14"},
	"raw newline":          {"{\"model\":\"m\",\"a\":\"secret\n\"}", "invalid_json", "line 1"},
	"bad escape":           {`{"model":"m","a":"secret\u12"}`, "invalid_json", "line 1"},
	"leading zero":         {`{"model":"m","n":01}`, "invalid_json", "line 1"},
	"form":                 {`model=m`, "invalid_json", "column 1"},
	"array":                {`[{"model":"m"}]`, "invalid_json", "object"},
	"Latin-1":              {"{\"model\":\"\xe9\"}", "invalid_json", "UTF-8"},
	"UTF-16":               {"{\x00}\x00", "invalid_json", "UTF-16"},
	"too deep":             {nested(wire.MaxDepth + 1), "too_deep", "128"},
	"no model":             {`{"a":{"model":"m"}}`, "missing_model", `"model"`},
	"empty model":          {`{"model":""}`, "missing_model", `"model"`},
	"null model":           {`{"model":null}`, "missing_model", "string"},
	"long model":           {`{"model":"` + strings.Repeat("m", wire.MaxModelBytes+1) + `"}`, "invalid_field", "256"},
	"model twice":          {`{"model":"a","model":"b"}`, "ambiguous_field", "twice"},
	"twice, once escaped":  {`{"model":"a","\u006dodel":"b"}`, "ambiguous_field", "twice"},
	"model in capitals":    {`{"model":"a","MODEL":"b"}`, "ambiguous_field", `"MODEL"`},
	"stream twice":         {`{"model":"m","stream":null,"stream":true}`, "ambiguous_field", "twice"},
	"stream with a long s": {`{"model":"m","ſtream":true}`, "ambiguous_field", `"stream"`},
	"limit twice":          {`{"model":"m","max_tokens":1,"MAX_TOKENS":2}`, "ambiguous_field", `"max_tokens" twice`},
	"prompt twice":         {`{"model":"m","messages":[],"messages":[]}`, "ambiguous_field", `"messages" twice`},
	"endless fallbacks":    {`{"model":"m","fallbacks":[` + strings.Repeat(`{"max_tokens":9},`, 4000) + `{}]}`, "invalid_field", "64 KiB"},
	"stream in quotes":     {`{"model":"m","stream":"true"}`, "invalid_field", "true or false"},
	"stream as a number":   {`{"model":"m","stream":1}`, "invalid_field", "true or false"},
}

func TestRefusals(t *testing.T) {
	for name, tc := range refusals {
		request, problem := wire.ReadRequest(wire.Chat, []byte(tc.body))
		switch {
		case problem == nil:
			t.Errorf("%s: accepted as %+v", name, request)
		case problem.Status != 400 || problem.Code != tc.code || !strings.Contains(problem.Message, tc.hint):
			t.Errorf("%s: got %+v, want 400 %s mentioning %q", name, problem, tc.code, tc.hint)
		case strings.Contains(problem.Message, "secret"):
			t.Errorf("%s: the message quotes the prompt: %s", name, problem.Message)
		}
	}
}

// facts are the fields of a request that a table can state.
type facts struct {
	model              string
	stream, tools      bool
	choices, maxOutput int
	reroute            string
}

var variations = map[string]struct {
	api  *wire.API
	body string
	want facts
}{
	"byte order mark":       {wire.Chat, bom + `{"model":"m"}`, facts{model: "m", choices: 1}},
	"pretty-printed":        {wire.Chat, "\r\n{\r\n\t\"model\" : \"m\" ,\r\n\t\"stream\" : true\r\n}\r\n", facts{model: "m", stream: true, choices: 1}},
	"escapes":               {wire.Chat, `{"mod\u0065l":"a\/\u00e9\ud83d\ude00"}`, facts{model: "a/é😀", choices: 1}},
	"lone surrogate":        {wire.Chat, `{"model":"\ud800\u0041"}`, facts{model: "\ufffdA", choices: 1}},
	"nulls":                 {wire.Chat, `{"model":"m","stream":null,"n":null,"tools":null,"max_tokens":null,"provider":null}`, facts{model: "m", choices: 1}},
	"inner keys":            {wire.Chat, `{"a":{"model":"x","Stream":1,"tools":[1]},"b":"\"model\":","model":"m"}`, facts{model: "m", choices: 1}},
	"deepest":               {wire.Chat, nested(wire.MaxDepth), facts{model: "m", choices: 1}},
	"tools":                 {wire.Chat, `{"model":"m","tools":[{}]}`, facts{model: "m", tools: true, choices: 1}},
	"no tools":              {wire.Chat, `{"messages":[{}],"tools":[],"model":"m"}`, facts{model: "m", choices: 1}},
	"two limits":            {wire.Chat, `{"model":"m","max_completion_tokens":9,"max_tokens":3}`, facts{model: "m", choices: 1, maxOutput: 9}},
	"unlimited":             {wire.Chat, `{"model":"m","max_tokens":-1}`, facts{model: "m", choices: 1}},
	"fallback models":       {wire.Chat, `{"model":"m","models":["x"]}`, facts{model: "m", choices: 1, reroute: "models"}},
	"Anthropic's fallbacks": {wire.Messages, `{"model":"m","inference_geo":"us","max_tokens":5,"fallbacks":[{"max_tokens":9}]}`, facts{model: "m", choices: 1, maxOutput: 9, reroute: "fallbacks"}},
	"unknown keys twice":    {wire.Chat, `{"model":"m","a":1,"a":2}`, facts{model: "m", choices: 1}},
	"geography":             {wire.Messages, `{"model":"m","inference_geo":"us"}`, facts{model: "m", choices: 1, reroute: "inference_geo"}},
	"several prompts":       {wire.Completions, `{"model":"m","n":2,"prompt":["a","b","c"]}`, facts{model: "m", choices: 6}},
	"token ids":             {wire.Completions, `{"model":"m","n":2,"prompt":[1,2,3]}`, facts{model: "m", choices: 2}},
	"never streams":         {wire.Embeddings, `{"model":"m","stream":true}`, facts{model: "m", choices: 1}},
}

func TestVariations(t *testing.T) {
	for name, tc := range variations {
		r := mustRead(t, tc.api, tc.body)
		if got := (facts{r.Model, r.Stream, r.Tools, r.Choices, r.MaxOutput, r.Reroute}); got != tc.want {
			t.Errorf("%s: got %+v, want %+v", name, got, tc.want)
		}
		if want := strings.TrimPrefix(tc.body, bom); string(r.Body()) != want {
			t.Errorf("%s: the body became %q", name, r.Body())
		}
	}
}

func TestWithModelChangesOnlyTheModel(t *testing.T) {
	const before, after = "{ \"a\":{\"model\":\"m\"}, \"n\":1.0e0,\n \"model\" : ", " , \"b\":\"<\\u00e9>\" }\n"
	request := mustRead(t, wire.Chat, bom+before+`"\u006d"`+after)
	for name, written := range map[string]string{"m": `"\u006d"`, "org/other": `"org/other"`, `a"\`: `"a\"\\"`} {
		if got := string(bytes.Join(request.WithModel(name), nil)); got != before+written+after {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestPromptTokensDoNotCountMediaAsText(t *testing.T) {
	filler := strings.Repeat("QUJD", 100_000)
	for part, want := range map[string]int{
		`{"text":"` + filler + `"}`:                                    100_000,
		`{"image_url":{"url":"data:image/png;base64,` + filler + `"}}`: 1000,
		`{"source":{"type":"base64","data":"` + filler + `"}}`:         1000,
	} {
		got := mustRead(t, wire.Chat, `{"model":"m","messages":[{"content":[`+part+`]}]}`).PromptTokens
		if got < want || got > want+50 {
			t.Errorf("%.40s: got %d tokens, want about %d", part, got, want)
		}
	}
}

func TestProbesAreValidRequests(t *testing.T) {
	for _, name := range wire.Names() {
		api := wire.Named(name)
		got := mustRead(t, api, string(api.ProbeBody(wire.Probe{Model: `m"`, Prompt: "a\n\"b", CapField: "max_completion_tokens"})))
		if got.Model != `m"` || got.Stream != api.Streams() || (got.MaxOutput == 16) != api.Streams() {
			t.Errorf("%s: got %s", name, got.Body())
		}
	}
}

func TestStructured(t *testing.T) {
	for members, want := range map[string]bool{
		`"response_format":{"type":"json_object"}`:            true,
		`"text":{"format":{"type":"json_schema"}}`:            true,
		`"output_config":{"format":{"type":"json_schema"}}`:   true,
		`"json_schema":{}`:                                    true,
		`"grammar":"root ::= x"`:                              true,
		`"guided_choice":["a"],"response_format":null`:        true,
		`"structured_outputs":{"regex":"a"}`:                  true,
		`"response_format":{"type":"text"}`:                   false,
		`"text":{"format":{"type":"text"},"verbosity":"low"}`: false,
		`"output_config":{"effort":"low"}`:                    false,
		`"grammar":"","guided_json":null,"json_schema":null`:  false,
		`"guided_decoding_backend":"auto"`:                    false,
		`"metadata":{"grammar":"a"}`:                          false,
	} {
		if got := mustRead(t, wire.Chat, `{"model":"m",`+members+`}`).Structured; got != want {
			t.Errorf("%s: got %v", members, got)
		}
	}
}

func TestUnstreamed(t *testing.T) {
	for body, want := range map[string]string{
		`{"model":"m","a":{"stream":true}}`:                                         `{"model":"m","a":{"stream":true}}`,
		`{"model":"m", "stream" : true , "stream_options":{"include_usage":true} }`: `{"model":"m", "stream" : false }`,
		`{ "stream_options":null, "stream":true,"model":"m"}`:                       `{ "stream":false,"model":"m"}`,
		`{"model":"m","stream_options":{},"n":1.0}`:                                 `{"model":"m","n":1.0}`,
	} {
		if got := string(mustRead(t, wire.Chat, body).Unstreamed()); got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

func TestServiceTierAndEffort(t *testing.T) {
	for members, want := range map[string][2]string{
		`"speed":"fast","service_tier":"auto"`:                             {"fast", ""},
		`"speed":"standard","service_tier":"default"`:                      {"", ""},
		`"service_tier":"flex","reasoning_effort":"high"`:                  {"flex", "high"},
		`"service_tier":"made up","reasoning_effort":"made up"`:            {"other", ""},
		`"reasoning":{"effort":"xhigh"}`:                                   {"", "max"},
		`"thinking":{"type":"adaptive"}`:                                   {"", "medium"},
		`"thinking":{"type":"adaptive"},"output_config":{"effort":"low"}`:  {"", "low"},
		`"thinking":{"type":"enabled","budget_tokens":32000}`:              {"", "high"},
		`"thinking":{"type":"disabled"},"output_config":{"effort":"high"}`: {"", "none"},
	} {
		r := mustRead(t, wire.Chat, `{"model":"m",`+members+`}`)
		if got := [2]string{r.ServiceTier, r.Effort}; got != want {
			t.Errorf("%s: got %q, want %q", members, got, want)
		}
	}
}

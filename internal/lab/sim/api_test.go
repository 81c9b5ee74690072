package sim

import (
	"net/http"
	"strings"
	"testing"
)

func TestAnswers(t *testing.T) {
	const (
		words     = " alpha bravo charlie"
		turn      = `"messages":[{"role":"user","content":[{"type":"text","text":"12345678"}]}]`
		stream    = `,"stream":true`
		usage     = `,"stream_options":{"include_usage":true}`
		chatTools = `,"tools":[{"type":"function","function":{"name":"look"}},{"function":{"name":"other"}}]`
		flatTools = `,"tools":[{"name":"look"},{"name":"other"}]`
	)
	type fields map[string]string
	for _, tc := range []struct {
		name, path, request string
		want                fields
	}{
		{"chat", "chat/completions", turn, fields{
			"choices.0.message.content": words, "choices.0.finish_reason": "stop", "usage.total_tokens": "5", "id": "chatcmpl-east-1"}},
		{"chat limit", "chat/completions", turn + `,"max_completion_tokens":1,"max_tokens":2`, fields{
			"choices.0.message.content": " alpha", "choices.0.finish_reason": "length"}},
		{"chat stream", "chat/completions", turn + stream + usage, fields{
			"choices.0.delta.content": words, "choices.0.finish_reason": "stop", "usage.completion_tokens": "3"}},
		{"chat stream without usage", "chat/completions", turn + stream, fields{"usage": ""}},
		{"chat tool", "chat/completions", turn + chatTools, fields{
			"choices.0.message.tool_calls.0.function.name": "look", "choices.0.finish_reason": "tool_calls"}},
		{"chat tool stream", "chat/completions", turn + chatTools + stream, fields{
			"choices.0.delta.tool_calls.0.function.name": "look", "choices.0.delta.tool_calls.0.function.arguments": ToolArguments}},
		{"completions", "completions", `"prompt":"hi"`, fields{"choices.0.text": words}},
		{"completions stream", "completions", `"prompt":"hi"` + stream, fields{"choices.0.text": words, "choices.0.finish_reason": "stop"}},
		{"responses", "responses", `"input":"hi"`, fields{"output.0.content.0.text": words, "status": "completed"}},
		{"responses limit", "responses", `"input":"hi","max_output_tokens":2` + stream, fields{
			"delta": " alpha bravo", "response.incomplete_details.reason": "max_output_tokens"}},
		{"responses stream", "responses", `"input":"hi"` + stream, fields{
			"delta": words, "text": words, "response.usage.output_tokens": "3", "sequence_number": "012345678910"}},
		{"responses tool stream", "responses", `"input":"hi"` + flatTools + stream, fields{
			"delta": ToolArguments, "response.output.0.name": "look", "response.output.0.arguments": ToolArguments}},
		{"compact", "responses/compact", `"input":"hi"`, fields{"object": "response.compaction", "output.0.type": "compaction"}},
		{"messages", "messages", turn + `,"max_tokens":3`, fields{"content.0.text": words, "stop_reason": "max_tokens"}},
		{"messages stream", "messages", turn + stream, fields{"delta.text": words, "delta.stop_reason": "end_turn", "usage.output_tokens": "3"}},
		{"messages tool", "messages", turn + flatTools, fields{"content.0.input": ToolArguments, "stop_reason": "tool_use"}},
		{"messages tool stream", "messages", turn + flatTools + stream, fields{"content_block.name": "look", "delta.partial_json": ToolArguments}},
		{"count tokens", "messages/count_tokens", turn + `,"system":"1234"`, fields{"input_tokens": "3"}},
		{"embeddings", "embeddings", `"input":["a","b"]`, fields{"data.#": "2", "data.1.embedding.#": "8"}},
		{"embeddings of token ids", "embeddings", `"input":[1,2,3]`, fields{"data.#": "1"}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got := start(t, Options{Name: "east", DefaultTokens: 3}).call("/v1/"+tc.path, `{"model":"m",`+tc.request+`}`)
			want(t, "error", got.err, nil)
			want(t, "status", got.status, http.StatusOK)
			for path, value := range tc.want {
				want(t, path, got.join(path), value)
			}
		})
	}
}

func TestBadRequests(t *testing.T) {
	region := start(t, Options{Models: []string{"m"}})
	for body, status := range map[string]int{
		`{"model":`:                      http.StatusBadRequest,
		`{}`:                             http.StatusBadRequest,
		`{"model":"m","max_tokens":-1}`:  http.StatusBadRequest,
		`{"model":"m","max_tokens":1e9}`: http.StatusBadRequest,
		`{"model":"other"}`:              http.StatusNotFound,
	} {
		want(t, body, region.call(chatPath, body).status, status)
	}
	want(t, "Anthropic's error", region.call("/v1/messages", `{"model":"other"}`).join("error.type"), "not_found_error")
	want(t, "models", region.call("/v1/models", "").join("data.#.id"), `["m"]`)
	want(t, "gauges when off", region.call("/metrics", "").status, http.StatusNotFound)
}

func TestAPIKey(t *testing.T) {
	region := start(t, Options{APIKey: "secret"})
	want(t, "no key", region.call(chatPath, streamBody).status, http.StatusUnauthorized)
	for name, value := range map[string]string{"Authorization": "Bearer secret", "X-Api-Key": "secret", "Api-Key": "secret"} {
		region.header = http.Header{name: {value}}
		want(t, name, region.call(chatPath, streamBody).status, http.StatusOK)
		region.header = http.Header{name: {value + "x"}}
		want(t, "wrong "+name, region.call("/v1/models", "").status, http.StatusUnauthorized)
	}
}

func TestObserverSeesFailedRequestsToo(t *testing.T) {
	arrivals := make(chan Arrival, 2)
	region := start(t, Options{Name: "east", Observe: func(a Arrival) { arrivals <- a }})
	region.setFault(Fault{Kind: Status, Status: http.StatusServiceUnavailable})
	region.call("/v1/models", "")
	region.call(chatPath, `{"model":"m","user":"u7","messages":[{"role":"user","content":"hello"}]}`)

	want(t, "arrivals", len(arrivals), 1)
	got := <-arrivals
	want(t, "region", got.Region, "east")
	want(t, "user", got.User, "u7")
	want(t, "prompt bytes", got.PromptBytes, len("hello"))
}

func TestRepeatedPromptIsCached(t *testing.T) {
	region := start(t, Options{CacheTokens: 1024})
	body := `{"model":"m","prompt":"` + strings.Repeat("x", 2*blockBytes+1) + `"}`
	const cached = "usage.prompt_tokens_details.cached_tokens"
	want(t, "first", region.call("/v1/completions", body).join(cached), "0")
	want(t, "second", region.call("/v1/completions", body).join(cached), "32")
}

func TestRegionOf(t *testing.T) {
	region := start(t, Options{Name: "us-east_1"})
	for _, path := range []string{chatPath, "/v1/completions", "/v1/responses", "/v1/messages"} {
		want(t, path, RegionOf(region.call(path, `{"model":"m"}`).join("id")), "us-east_1")
	}
	want(t, "foreign id", RegionOf("chatcmpl-Dx0Xp"), "")
}

package pipeline_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

// kindOfCall is a request on one API, with a whole answer to it.
type kindOfCall struct {
	name, path, body, answer string
	// errorEvent frames an error's JSON as this API's stream would. It is empty for a call that is not streamed.
	errorEvent string
}

const (
	claudeStream = "event: message_start\ndata: {\"type\":\"message_start\",\"message\":{\"usage\":{\"input_tokens\":1}}}\n\n" +
		"event: content_block_start\ndata: {\"type\":\"content_block_start\",\"index\":0,\"content_block\":{\"type\":\"text\",\"text\":\"\"}}\n\n" +
		"event: content_block_delta\ndata: {\"type\":\"content_block_delta\",\"index\":0,\"delta\":{\"type\":\"text_delta\",\"text\":\"ok\"}}\n\n" +
		"event: content_block_stop\ndata: {\"type\":\"content_block_stop\",\"index\":0}\n\n" +
		"event: message_delta\ndata: {\"type\":\"message_delta\",\"delta\":{\"stop_reason\":\"end_turn\"},\"usage\":{\"output_tokens\":1}}\n\n" +
		"event: message_stop\ndata: {\"type\":\"message_stop\"}\n\n"
	claudeAnswer = `{"type":"message","content":[{"type":"text","text":"ok"}],"stop_reason":"end_turn","usage":{"input_tokens":1,"output_tokens":1}}`
)

var kindsOfCall = []kindOfCall{
	{"chat", chatPath, plainBody, `{"choices":[{"message":{"content":"ok"},"finish_reason":"stop"}]}`, ""},
	{"chat stream", chatPath, streamBody, wholeStream("ok"), "data: %s\n\n"},
	{"completions", "/v1/completions", `{"model":"m","prompt":"hi"}`, `{"choices":[{"text":"ok","finish_reason":"stop"}]}`, ""},
	{"embeddings", "/v1/embeddings", `{"model":"m","input":"hi"}`, `{"data":[{"embedding":[1]}]}`, ""},
	{"messages", "/v1/messages", plainBody, claudeAnswer, ""},
	{"messages stream", "/v1/messages", streamBody, claudeStream, "event: error\ndata: %s\n\n"},
	{
		"responses", "/v1/responses", `{"model":"m","input":"hi"}`,
		`{"object":"response","status":"completed","output":[{"type":"message","content":[{"type":"output_text","text":"ok"}]}]}`, "",
	},
	{
		"responses stream", "/v1/responses", `{"model":"m","stream":true,"input":"hi"}`,
		"data: {\"type\":\"response.output_text.delta\",\"delta\":\"ok\"}\n\ndata: {\"type\":\"response.completed\",\"response\":{}}\n\n",
		"event: response.failed\ndata: {\"type\":\"response.failed\",\"response\":%s}\n\n",
	},
}

func (k kindOfCall) succeeds() http.HandlerFunc {
	if k.errorEvent != "" {
		return streams(k.answer)
	}
	return answers(http.StatusOK, k.answer)
}

// failsWith sends an error with its status or, for 200, inside the answer.
func (k kindOfCall) failsWith(status int, body string) http.HandlerFunc {
	if status == http.StatusOK && k.errorEvent != "" {
		return streams(fmt.Sprintf(k.errorEvent, body))
	}
	return answers(status, body)
}

type providersError struct {
	status int
	body   string
}

// forEachError runs a check for each error on each kind of call, with two fresh targets of which a fails.
func forEachError(t *testing.T, errors []providersError, check func(k kindOfCall, ask func() reply, a, b *target, names [2]string)) {
	t.Helper()
	for _, k := range kindsOfCall {
		t.Run(k.name, func(t *testing.T) {
			var blocks []string
			var pairs [][2]*target
			for i, e := range errors {
				a, b := newTarget(t, k.failsWith(e.status, e.body)), newTarget(t, k.succeeds())
				model := fmt.Sprintf("model m%d", i)
				blocks = append(blocks, a.block(fmt.Sprint("a", i), model), b.block(fmt.Sprint("b", i), model, "tier 1"))
				pairs = append(pairs, [2]*target{a, b})
			}
			p := startProxy(t, blocks...)
			for i, pair := range pairs {
				body := strings.Replace(k.body, `"m"`, fmt.Sprintf(`"m%d"`, i), 1)
				check(k, func() reply { return p.post(k.path, body) }, pair[0], pair[1], [2]string{fmt.Sprint("a", i), fmt.Sprint("b", i)})
			}
		})
	}
}

func TestAnAccountsFailureHoldsItsTargetOutWhateverItsStatus(t *testing.T) {
	forEachError(t, []providersError{
		{400, `{"error":{"type":"invalid_request_error","code":"blocked_api_access","message":"Blocked"}}`},
		{400, `{"type":"error","error":{"type":"invalid_request_error","message":"This organization has been disabled."}}`},
		{400, `[{"error":{"code":400,"status":"INVALID_ARGUMENT","details":[{"reason":"API_KEY_INVALID"}]}}]`},
		{200, `{"error":{"type":"invalid_request_error","code":"organization_restricted","message":"Restricted"}}`},
	}, func(_ kindOfCall, ask func() reply, _, _ *target, names [2]string) {
		ask().from(names[1], 2)
		ask().from(names[1], 1)
	})
}

func TestARequestsOwnFaultIsRelayedAndMarksNobody(t *testing.T) {
	forEachError(t, []providersError{
		{200, `{"error":{"code":"bio_policy","message":"mine"}}`},
		{200, `{"error":{"code":"image_too_large","message":"mine"}}`},
		{200, `{"error":{"code":"image_file_not_found","message":"mine"}}`},
		{200, `{"error":{"message":"Input validation error: mine","http_status_code":422}}`},
	}, func(k kindOfCall, ask func() reply, a, b *target, names [2]string) {
		for range 6 {
			if got := ask(); got.status != http.StatusBadRequest || !strings.Contains(got.body, "mine") {
				got.t.Errorf("%s: got %d %s", names[0], got.status, got.body)
			}
		}
		a.set(k.succeeds())
		wantRequests(ask().from(names[0], 1).t, b, 0)
	})
}

func TestARequestThatOneTargetCannotTakeMovesAlone(t *testing.T) {
	forEachError(t, []providersError{
		{400, `{"object":"error","message":"Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens)."}`},
		{500, `{"error":"the input length exceeds the context length"}`},
		{402, `{"error":{"code":402,"message":"This request requires more credits, or fewer max_tokens."}}`},
		{200, `{"error":{"code":402,"message":"Prompt tokens limit exceeded: 9 > 8"}}`},
		{400, `{"error":{"message":"library/m does not support tools"}}`},
		{413, ``},
		{400, `{"error":{"code":"invalid_encrypted_content","message":"Not ours"}}`},
	}, func(k kindOfCall, ask func() reply, a, _ *target, names [2]string) {
		for range 6 {
			ask().from(names[1], 2)
		}
		a.set(k.succeeds())
		ask().from(names[0], 1)
	})
}

func TestStatusesThatMeanNotHereFailOver(t *testing.T) {
	var errors []providersError
	for _, status := range []int{403, 404, 405, 406, 409, 410, 411, 415, 421, 423, 425, 426, 431, 451, 501, 505} {
		errors = append(errors, providersError{status, `{"error":{"message":"Words of its own"}}`})
	}
	forEachError(t, errors, func(_ kindOfCall, ask func() reply, _, _ *target, names [2]string) { ask().from(names[1], 2) })
}

func TestAQuotaThatNamesItsDelayIsAPause(t *testing.T) {
	const spent = `[{"error":{"code":429,"message":"You exceeded your current quota, please check your plan and billing details.",` +
		`"status":"RESOURCE_EXHAUSTED","details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"%s"}]}}]`
	a, b := newTarget(t, answers(429, fmt.Sprintf(spent, "1s"))), newTarget(t, streams(wholeStream("b")))
	alone := newTarget(t, answers(429, fmt.Sprintf(spent, "40s")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), alone.block("alone", "model other"))
	p.post(chatPath, strings.Replace(streamBody, `"m"`, `"other"`, 1)).has("Retry-After", "40")
	p.chat().from("b", 2)
	a.set(streams(wholeStream("a")))
	// An empty account would be held out for longer than this waits.
	eventually(t, "a answers again", func() bool { return p.chat().header.Get("LLM-Target") == "a" })
}

package wire_test

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const never = -1

// reading is what a relay learns from a stream. Events are counted from 0.
type reading struct {
	firstOutput int
	// finished is the event from which a close would leave a whole answer.
	finished int
	// last is the first terminal event or error, where a relay stops.
	last  int
	cause wire.Cause
}

// recordedStreams states what each recording holds, as read from the files
// themselves. A zero usage means that the provider gave no counts.
var recordedStreams = map[string]struct {
	api     *wire.API
	choices int
	want    reading
	usage   wire.Usage
}{
	"sse/anthropic_text.sse":                        {wire.Messages, 1, reading{3, 5, 6, ""}, tokens(20, 5)},
	"sse/anthropic_thinking.sse":                    {wire.Messages, 1, reading{3, 116, 117, ""}, tokens(43, 282)},
	"sse/anthropic_tool_use.sse":                    {wire.Messages, 1, reading{3, 33, 34, ""}, tokens(506, 153)},
	"sse/azure_chat_2024.sse":                       {wire.Chat, 1, reading{2, 26, 27, ""}, wire.Usage{}},
	"sse/deepseek_reasoning.sse":                    {wire.Chat, 1, reading{1, 210, 211, ""}, tokens(6, 212)},
	"sse/groq_error_midstream.sse":                  {wire.Chat, 1, reading{1, never, 85, wire.Rejected}, wire.Usage{}},
	"sse/openai_chat_parallel_tools.sse":            {wire.Chat, 1, reading{1, 5, 7, ""}, tokens(364, 40)},
	"sse/openai_chat_text.sse":                      {wire.Chat, 1, reading{1, 9, 11, ""}, tokens(78, 9)},
	"sse/openai_chat_tool_call.sse":                 {wire.Chat, 1, reading{0, 6, 8, ""}, tokens(53, 15)},
	"sse/openai_responses_background.sse":           {wire.Responses, 1, reading{5, 16, 16, ""}, tokens(15, 9)},
	"sse/openai_responses_error_quota.reframed.sse": {wire.Responses, 1, reading{never, never, 2, wire.OutOfCredit}, wire.Usage{}},
	"sse/openai_responses_text.sse":                 {wire.Responses, 1, reading{4, 14, 14, ""}, tokens(278, 9)},
	"sse/openai_responses_tool_call.sse":            {wire.Responses, 1, reading{3, 10, 10, ""}, tokens(255, 16)},
	"sse/openrouter_error_midstream.sse":            {wire.Chat, 1, reading{17, 18, 20, wire.Rejected}, wire.Usage{}},
	// Event 3 opens a reasoning block that has no text yet.
	"sse/openrouter_reasoning.sse": {wire.Chat, 1, reading{4, 16, 18, ""}, tokens(43, 36)},
	"sse/vllm_chat_via_crusoe.sse": {wire.Chat, 1, reading{1, 14, 16, ""}, tokens(46, 14)},

	"llama.cpp/chat_stream.http":                 {wire.Chat, 1, reading{1, 6, 7, ""}, wire.Usage{}},
	"llama.cpp/chat_stream_midstream_error.http": {wire.Chat, 1, reading{1, never, 236, wire.ServerError}, wire.Usage{}},
	"llama.cpp/chat_stream_n2.http":              {wire.Chat, 2, reading{1, 7, 8, ""}, wire.Usage{}},
	"llama.cpp/chat_stream_sigkill.http":         {wire.Chat, 1, reading{1, never, never, ""}, wire.Usage{}},
	"llama.cpp/chat_stream_sigterm.http":         {wire.Chat, 1, reading{1, never, never, ""}, wire.Usage{}},
	"llama.cpp/chat_stream_stop.http":            {wire.Chat, 1, reading{1, 5, 6, ""}, wire.Usage{}},
	"llama.cpp/chat_stream_usage.http":           {wire.Chat, 1, reading{1, 6, 8, ""}, wire.Usage{Input: 22, Output: 5, CacheRead: 21}},
	"llama.cpp/completions_stream.http":          {wire.Completions, 1, reading{0, 5, 6, ""}, wire.Usage{Input: 3, Output: 5, CacheRead: 2}},
	// 21 of the 22 input tokens came from the cache.
	"llama.cpp/messages_stream.http":                  {wire.Messages, 1, reading{2, 8, 9, ""}, wire.Usage{Input: 22, Output: 5, CacheRead: 21}},
	"llama.cpp/messages_stream_midstream_error.http":  {wire.Messages, 1, reading{2, never, 237, wire.ServerError}, wire.Usage{}},
	"llama.cpp/responses_stream.http":                 {wire.Responses, 1, reading{4, 12, 12, ""}, wire.Usage{Input: 22, Output: 5, CacheRead: 21}},
	"llama.cpp/responses_stream_midstream_error.http": {wire.Responses, 1, reading{4, never, 239, wire.ServerError}, wire.Usage{}},
}

var recordedErrors = map[string]wire.Cause{
	"llama.cpp/chat_loading.http":                  wire.Overloaded,
	"llama.cpp/health_loading.http":                wire.Overloaded,
	"llama.cpp/metrics_loading.http":               wire.Overloaded,
	"llama.cpp/models_loading.http":                wire.Overloaded,
	"llama.cpp/slots_busy.http":                    wire.Overloaded,
	"llama.cpp/error_401.http":                     wire.BadKey,
	"llama.cpp/error_404_path.http":                wire.NotServed,
	"llama.cpp/error_embeddings_disabled.http":     wire.NotServed,
	"llama.cpp/error_metrics_disabled.http":        wire.NotServed,
	"llama.cpp/error_context_chat.http":            wire.ContextTooLong,
	"llama.cpp/error_context_chat_stream.http":     wire.ContextTooLong,
	"llama.cpp/error_context_messages_stream.http": wire.ContextTooLong,
	"llama.cpp/error_bad_json.http":                wire.Rejected,
	"llama.cpp/error_n_above_slots.http":           wire.Unsupported,
	"llama.cpp/error_no_messages.http":             wire.Rejected,
	"llama.cpp/error_previous_response_id.http":    wire.Unsupported,
}

func readStream(t *testing.T, stream *wire.Stream, events []event) reading {
	t.Helper()
	got := reading{never, never, never, ""}
	for i, e := range events {
		kind := stream.Classify(e.onWire())
		if stream.WholeAtClose() && got.finished == never {
			got.finished = i
		}
		switch {
		case kind == wire.Malformed:
			t.Fatalf("event %d is taken for malformed: %q", i, e.raw)
		case kind == wire.Output && got.firstOutput == never:
			got.firstOutput = i
		case kind == wire.Failure:
			got.cause = provider.Generic.ReadError(200, nil, []byte(e.data), time.Time{}).Cause
			fallthrough
		case kind == wire.End:
			got.last = i
			return got
		}
	}
	return got
}

func chunkings(data []byte) map[string]io.Reader {
	readers := map[string]io.Reader{
		"one read":               bytes.NewReader(data),
		"EOF with the last read": iotest.DataErrReader(bytes.NewReader(data)),
	}
	for _, size := range []int{1, 2, 7, 4096} {
		readers[fmt.Sprint("reads of ", size)] = inPiecesOf(size, data)
	}
	for seed := range uint64(4) {
		readers[fmt.Sprint("random reads, seed ", seed)] = inRandomPieces(seed, data)
	}
	return readers
}

func TestRecordedStreams(t *testing.T) {
	for name, tc := range recordedStreams {
		t.Run(name, func(t *testing.T) {
			_, body := recorded(t, name)
			request := mustRead(t, tc.api, fmt.Sprintf(`{"model":"m","stream":true,"n":%d}`, tc.choices))
			for _, ending := range []string{"\n", "\r\n", "\r"} {
				input := bytes.ReplaceAll(body, []byte("\n"), []byte(ending))
				for chunking, source := range chunkings(input) {
					events, rest := frameAll(t, source, input)
					stream := wire.NewStream(request)
					if got := readStream(t, stream, events); got != tc.want || rest != "" {
						t.Fatalf("%q, %s: got %+v with %q left over, want %+v", ending, chunking, got, rest, tc.want)
					}
					if tc.usage != (wire.Usage{}) && stream.Usage() != tc.usage {
						t.Fatalf("%q, %s: usage is %+v, want %+v", ending, chunking, stream.Usage(), tc.usage)
					}
				}
			}
		})
	}
}

func TestRecordedErrors(t *testing.T) {
	for name, want := range recordedErrors {
		t.Run(name, func(t *testing.T) {
			status, body := recorded(t, name)
			if got := provider.Generic.ReadError(status, nil, body, time.Time{}); got.Cause != want || got.Status != status || got.Message == "" {
				t.Errorf("got %+v, want %s with status %d and a message", got, want, status)
			}
		})
	}
}

func TestRecordedAnswers(t *testing.T) {
	for _, tc := range []struct {
		api  *wire.API
		want wire.Usage
	}{
		{wire.Chat, wire.Usage{Input: 22, Output: 5}},
		{wire.Completions, wire.Usage{Input: 3, Output: 5, CacheRead: 1}},
		{wire.Responses, wire.Usage{Input: 22, Output: 5}},
		{wire.Messages, wire.Usage{Input: 22, Output: 5, CacheRead: 21}},
		{wire.Embeddings, wire.Usage{Input: 3}},
	} {
		t.Run(tc.api.Name, func(t *testing.T) {
			_, body := recorded(t, "llama.cpp/"+tc.api.Name+".http")
			if kind, usage := tc.api.InspectAnswer(body); kind != wire.Output || usage != tc.want {
				t.Errorf("got kind %d and %+v, want output and %+v", kind, usage, tc.want)
			}
			if kind, _ := tc.api.InspectAnswer(body[:len(body)-1]); kind != wire.Malformed {
				t.Errorf("without its last byte: got kind %d, want malformed", kind)
			}
		})
	}
}

func TestEveryRecordedStreamAndErrorIsListed(t *testing.T) {
	for _, dir := range []string{"sse", "llama.cpp"} {
		files, err := os.ReadDir(testenv.Shared(t, "data/"+dir))
		if err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			name := dir + "/" + file.Name()
			status, body := recorded(t, name)
			isStream := strings.HasSuffix(name, ".sse") || bytes.Contains(body, []byte("data: {"))
			if _, listed := recordedStreams[name]; isStream && !listed {
				t.Errorf("add %s to recordedStreams", name)
			}
			if _, listed := recordedErrors[name]; status != 200 && !listed {
				t.Errorf("add %s to recordedErrors", name)
			}
		}
	}
}

package wire_test

import (
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func TestEachKindOfTokenIsCountedApart(t *testing.T) {
	all := wire.Usage{Input: 100, Output: 7, CacheRead: 60, CacheWrite: 30}
	for _, tc := range []struct {
		api   *wire.API
		usage string
		want  wire.Usage
	}{
		{wire.Messages, `{"input_tokens":10,"cache_read_input_tokens":60,"cache_creation_input_tokens":30,"output_tokens":7}`, all},
		{wire.Chat, `{"prompt_tokens":100,"completion_tokens":7,"prompt_tokens_details":{"cached_tokens":60,"cache_write_tokens":30}}`, all},
		{wire.Responses, `{"input_tokens":100,"output_tokens":7,"input_tokens_details":{"cached_tokens":60,"cache_write_tokens":30}}`, all},
		{wire.Chat, `{"prompt_tokens":100,"completion_tokens":7,"prompt_cache_hit_tokens":60}`, wire.Usage{Input: 100, Output: 7, CacheRead: 60}},
		{wire.Chat, `{"prompt_tokens":100,"completion_tokens":7,"total_tokens":507}`, tokens(100, 407)},
		{wire.Chat, `{"prompt_tokens":5,"completion_tokens":-1,"prompt_tokens_details":{"cached_tokens":9,"cache_write_tokens":9}}`, wire.Usage{Input: 5, CacheRead: 5}},
		{wire.Embeddings, `{"prompt_tokens":100,"total_tokens":100}`, tokens(100, 0)},
	} {
		if _, got := tc.api.InspectAnswer([]byte(`{"usage":` + tc.usage + `}`)); got != tc.want {
			t.Errorf("%s %s gives %+v, want %+v", tc.api.Name, tc.usage, got, tc.want)
		}
	}
}

func TestAStreamsUsageIsAnEstimateUntilItsOutputIsReported(t *testing.T) {
	stream := wire.NewStream(&wire.Request{API: wire.Messages, Choices: 1})
	for _, step := range []struct {
		data string
		want wire.Usage
	}{
		{`{"type":"message_start","message":{"usage":{"input_tokens":10,"cache_read_input_tokens":60,"output_tokens":1}}}`, wire.Usage{Input: 70, CacheRead: 60}},
		{`{"type":"content_block_delta","delta":{"type":"text_delta","text":"a b c"}}`, wire.Usage{Input: 70, CacheRead: 60, Output: 1, Estimated: true}},
		{`{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":3}}`, wire.Usage{Input: 70, CacheRead: 60, Output: 3}},
	} {
		if stream.Classify(wire.Event{Data: []byte(step.data)}); stream.Usage() != step.want {
			t.Errorf("after %s the usage is %+v, want %+v", step.data, stream.Usage(), step.want)
		}
	}
}

package translate

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// hints lists the fields that are left out because they do not change the answer. A field
// with values is a hint only when it has one of them. docs/translation.md has the same table.
var hints = map[*wire.API]map[string][]string{
	wire.Chat: {
		"metadata": nil, "store": nil, "service_tier": nil, "prediction": nil,
		"prompt_cache_retention": nil, "prompt_cache_options": nil, "promptCacheKey": nil,
		"stream_options.include_obfuscation": nil,

		"n": {"1"}, "frequency_penalty": {"0"}, "presence_penalty": {"0"}, "logit_bias": {"{}"},
		"logprobs": {"false"}, "top_logprobs": {"0"}, "modalities": {`["text"]`},

		"messages.annotations": nil, "messages.parsed": nil,
		"messages.tool_calls.index": nil, "messages.tool_calls.function.parsed_arguments": nil,

		"messages.reasoning": nil, "messages.reasoning_content": nil, "messages.thinking_blocks": nil,
		"messages.extra_content.google.thought_signature": nil, "messages.tool_calls.extra_content.google.thought_signature": nil,
	},
	wire.Messages: {
		"service_tier": nil, "speed": nil, "diagnostics": nil, "thinking.block_binding": nil,
		"context_management.edits.keep": nil, "tools.eager_input_streaming": nil,

		"tools.allowed_callers":   {`["direct"]`},
		"messages.content.caller": {`{"type":"direct"}`}, "messages.content.citations": {"[]", `{"enabled":false}`},
	},
	wire.Responses: {
		"metadata": nil, "client_metadata": nil, "service_tier": nil, "truncation": nil,
		"prompt_cache_retention": nil, "prompt_cache_options": nil,
		"stream_options.include_obfuscation": nil, "stream_options.reasoning_summary_delivery": nil,
		"reasoning.summary": nil, "reasoning.generate_summary": nil, "reasoning.context": nil,

		"store": {"false"}, "background": {"false"}, "top_logprobs": {"0"}, "include": {"[]", `["reasoning.encrypted_content"]`},
		"tools.defer_loading": {"false"}, "tools.tools.defer_loading": {"false"},

		"input.tools.defer_loading": nil, "input.tools.tools.defer_loading": nil,
		"input.id": nil, "input.status": nil, "input.phase": nil, "input.parsed_arguments": nil,
		"input.internal_chat_message_metadata_passthrough": nil,
		"input.content.annotations":                        nil, "input.content.logprobs": nil, "input.content.parsed": nil,
	},
}

func isHint(api *wire.API, path []byte, field value) bool {
	values, listed := hints[api][string(path)]
	// A key with a dot in it only looks like a path.
	if !listed || bytes.IndexByte(field.key(), '.') >= 0 {
		return false
	}
	return values == nil || slices.Contains(values, spelling(field))
}

// spelling writes a small value the way that the table does.
func spelling(v value) string {
	const longest = 256
	switch raw := v.raw(); {
	case v.isNumber():
		return strconv.FormatFloat(v.float()+0, 'g', -1, 64)
	case len(raw) <= longest:
		return string(bytes.Join(bytes.Fields(raw), nil))
	}
	return ""
}

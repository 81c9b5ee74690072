package wire

import "github.com/tidwall/gjson"

// Chat is OpenAI's Chat Completions API.
var Chat = &API{
	Name:         "chat",
	Path:         "/chat/completions",
	dialect:      openAI{},
	promptField:  "messages",
	classify:     func(s *Stream, data string) Kind { return classifyChoices(s, data, chatChoiceHasOutput) },
	probe:        func(p Probe) []byte { return p.streamed(p.CapField, p.messages()) },
	inputTokens:  "usage.prompt_tokens",
	outputTokens: "usage.completion_tokens",
}

func chatChoiceHasOutput(choice gjson.Result) (found bool) {
	choice.Get("delta").ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "content", "reasoning", "reasoning_content", "reasoning_details", "refusal", "tool_calls", "function_call", "audio", "images":
			found = !isEmpty(value)
		}
		return !found
	})
	return found
}

// classifyChoices reads the chunks that chat and completions share. The answer
// is finished once every requested choice has a finish_reason.
func classifyChoices(s *Stream, data string, hasOutput func(choice gjson.Result) bool) Kind {
	kind := Preamble
	gjson.Get(data, "choices").ForEach(func(_, choice gjson.Result) bool {
		if hasOutput(choice) {
			kind = Output
		}
		switch reason := choice.Get("finish_reason").Str; reason {
		case "":
		case "error":
			kind = Failure
			return false
		default:
			s.finishChoice(int(choice.Get("index").Int()))
		}
		return true
	})
	s.readUsage(data, "usage", "prompt_tokens", "completion_tokens")
	return kind
}

// isEmpty reports whether a value is null, "", [] or {}.
func isEmpty(value gjson.Result) bool {
	if value.Type != gjson.JSON {
		return value.Type == gjson.Null || value.Raw == `""`
	}
	empty := true
	value.ForEach(func(_, _ gjson.Result) bool {
		empty = false
		return false
	})
	return empty
}

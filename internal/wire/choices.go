package wire

import (
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// Chat and completions answer in the same shape: a list of choices.

// choicesVarying marks what changes between chunks and says nothing of the answer's progress.
var choicesVarying = marks{
	"id": markIgnored, "created": markIgnored, "obfuscation": markIgnored, "timings": markIgnored,
	"choices.#.index": markIgnored, "choices.#.logprobs": markIgnored, "choices.#.token_ids": markIgnored,
}

// classifyChoices reads the chunks that chat and completions share. The answer
// is finished once every requested choice has a finish_reason.
func classifyChoices(s *Stream, data string, hasOutput func(choice gjson.Result) bool) Kind {
	kind := Preamble
	gjson.Get(data, "choices").ForEach(func(_, choice gjson.Result) bool {
		if hasOutput(choice) {
			kind = Output
		}
		reason := choice.Get("finish_reason").Str
		if reason == "" {
			return true
		}
		if s.takeReason(reason) {
			kind = Aborted
			return false
		}
		s.finishChoice(int(choice.Get("index").Int()))
		return true
	})
	// Azure's filter may run behind the answer, and give its verdict after the finish.
	s.owesEvent = s.owesEvent || strings.Contains(data, `_filter_results"`)
	s.readUsage(data, "usage")
	if strings.Contains(data, `"x_groq"`) {
		s.readUsage(data, "x_groq.usage")
	}
	return kind
}

func choicesUsage(usage gjson.Result) Usage {
	return openAIUsage(usage, "prompt_tokens", "completion_tokens", "prompt_tokens_details")
}

// choicesReply is the shape that chat and completions share. Its members are already JSON.
type choicesReply struct {
	Reply
	idPrefix, object string
}

const noChoicesUsage = `,"usage":{"prompt_tokens":0,"completion_tokens":0,"total_tokens":0}`

func (r choicesReply) envelope(choices, usage string) []byte {
	return fmt.Appendf(nil, `{"id":%s,"object":%s,"created":%d,"model":%s,"choices":[%s]%s}`,
		quote(r.idPrefix+r.ID), quote(r.object), r.Now.Unix(), quote(r.Model), choices, usage)
}

func (r choicesReply) choices(content, finishReason string) []string {
	choices := make([]string, max(1, r.Choices))
	for i := range choices {
		choices[i] = fmt.Sprintf(`{"index":%d,%s,"logprobs":null,"finish_reason":%s}`, i, content, finishReason)
	}
	return choices
}

func (r choicesReply) whole(content string) []byte {
	return r.envelope(strings.Join(r.choices(content, `"stop"`), ","), noChoicesUsage)
}

// streamed gives each choice one chunk with the content, and one that is empty and finishes it.
func (r choicesReply) streamed(content, empty string) []byte {
	var events []byte
	for _, choice := range append(r.choices(content, "null"), r.choices(empty, `"stop"`)...) {
		events = append(events, frame("", r.envelope(choice, ""))...)
	}
	if r.Usage {
		events = append(events, frame("", r.envelope("", noChoicesUsage))...)
	}
	return append(events, frame("", []byte("[DONE]"))...)
}

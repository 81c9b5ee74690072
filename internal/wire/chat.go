package wire

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Chat is OpenAI's Chat Completions API.
var Chat = &API{
	Name:          "chat",
	Path:          "/chat/completions",
	dialect:       openAI{},
	promptField:   "messages",
	endsWithDone:  true,
	inspect:       inspectChat,
	classify:      classifyChat,
	probe:         func(p Probe) []byte { return p.streamed(p.CapField, p.messages()) },
	usage:         choicesUsage,
	state:         places(chatNamed...),
	issued:        func(answer []byte) []State { return findState(chatIssued, answer) },
	varying:       places(choicesVarying, chatDeltaTexts.under("choices.#.delta")),
	limit:         outputLimit{field: "max_tokens", byTarget: true, choices: true},
	readTurn:      chatTurn,
	dropReasoning: func(messages node) []edit { return dropChatReasoning(messages, true) },
	dropThinking:  func(messages node) []edit { return dropChatReasoning(messages, false) },
	resume:        chatResumption,
	reply:         chatReply,
}

// choicesVarying marks what changes between chunks and says nothing of the answer's progress.
var choicesVarying = marks{
	"id": markIgnored, "created": markIgnored, "obfuscation": markIgnored, "timings": markIgnored,
	"choices.#.index": markIgnored, "choices.#.logprobs": markIgnored, "choices.#.token_ids": markIgnored,
}

var chatDeltaTexts = marks{
	"content": markText, "reasoning": markText, "reasoning_content": markText, "refusal": markText,
	"reasoning_details.#.text": markText, "reasoning_details.#.summary": markText,
	"tool_calls.#.function.arguments": markText, "function_call.arguments": markText,
}

// chatSigned marks the signed reasoning of an assistant's message, as OpenRouter, Gemini and LiteLLM write it.
var chatSigned = marks{
	"reasoning_details.#.signature":                       markSigned,
	"reasoning_details.#.data":                            markSigned,
	"thinking_blocks.#.signature":                         markSigned,
	"thinking_blocks.#.data":                              markSigned,
	"extra_content.google.thought_signature":              markSigned,
	"tool_calls.#.extra_content.google.thought_signature": markSigned,
}

var chatNamed = []marks{chatSigned.under("messages.#"), {
	"messages.#.content.#.file.file_id": markOther,
	"messages.#.audio.id":               markOther,
	"extra_body.google.cached_content":  markOther,
}}

var chatIssued = places(
	chatSigned.under("choices.#.message", "choices.#.delta"),
	marks{"audio.id": markOther}.under("choices.#.message", "choices.#.delta"),
)

func classifyChat(s *Stream, data string) Kind {
	if strings.Contains(data, `signature"`) || strings.Contains(data, `"data"`) || strings.Contains(data, `"audio"`) {
		s.issue(findState(chatIssued, []byte(data))...)
	}
	return classifyChoices(s, data, func(choice gjson.Result) bool { return chatHasOutput(choice.Get("delta")) })
}

func inspectChat(s *Stream, data string) Kind {
	return classifyChoices(s, data, func(choice gjson.Result) bool { return chatHasOutput(choice.Get("message")) })
}

func chatHasOutput(message gjson.Result) (found bool) {
	message.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "content", "reasoning", "reasoning_content", "refusal", "tool_calls", "function_call", "audio", "images":
			found = !isEmpty(value)
		case "reasoning_details":
			found = slices.ContainsFunc(value.Array(), holdsReasoning)
		}
		return !found
	})
	return found
}

// holdsReasoning is false for the empty block with which OpenRouter announces reasoning.
func holdsReasoning(detail gjson.Result) bool {
	return hasAny(detail, "text", "summary", "data", "signature")
}

// hasAny reports whether any of the paths leads to a value that is not empty.
func hasAny(object gjson.Result, paths ...string) bool {
	return slices.ContainsFunc(paths, func(path string) bool { return !isEmpty(object.Get(path)) })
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
	return kind
}

func chatTurn(message node) (turn, bool) {
	// The older form of a call has no id, so it is given one.
	const function = "function_call"
	t := turn{role: message.get("role").word()}
	switch t.role {
	case "assistant":
		for call := range message.get("tool_calls").elements() {
			t.calls = append(t.calls, call.get("id").word())
		}
		if message.get(function).filled() {
			t.calls = append(t.calls, function)
		}
	case "tool":
		t.results = []string{message.get("tool_call_id").word()}
	case "function":
		t.results = []string{function}
	}
	return t, t.role != ""
}

// dropChatReasoning takes what chatSigned marks: all of it, or only what Claude wrote.
func dropChatReasoning(messages node, all bool) (edits []edit) {
	for message := range messages.elements() {
		for key, value := range message.members() {
			switch key := string(key); {
			case key == "thinking_blocks" && holdsSigned(value, true), key == "reasoning_details" && holdsSigned(value, all):
				edits = append(edits, value.removed())
			case key == "extra_content" && all:
				edits = waiveThoughtSignature(edits, value)
			case key == "tool_calls" && all:
				for call := range value.elements() {
					edits = waiveThoughtSignature(edits, call.get("extra_content"))
				}
			}
		}
	}
	return edits
}

// holdsSigned looks for signed reasoning among details, of any model or only of Claude.
// OpenRouter names the format of a detail, and takes Claude's where none is named.
func holdsSigned(details node, anyModel bool) bool {
	for detail := range details.elements() {
		format := detail.get("format").word()
		if (anyModel || format == "" || strings.HasPrefix(format, "anthropic")) && (isSigned(detail.get("signature")) || isSigned(detail.get("data"))) {
			return true
		}
	}
	return false
}

// waiveThoughtSignature leaves a placeholder, since Gemini refuses a tool call that has no signature at all.
func waiveThoughtSignature(edits []edit, extraContent node) []edit {
	if signature := extraContent.get("google", "thought_signature"); isSigned(signature) {
		return append(edits, signature.replaced(waivedSignature))
	}
	return edits
}

func chatReply(r Reply) []byte {
	message := `{"role":"assistant","content":` + quote(r.Text) + `,"refusal":null}`
	if r.Stream {
		return choicesReply{r, "chatcmpl-", "chat.completion.chunk"}.streamed(`"delta":`+message, `"delta":{}`)
	}
	return choicesReply{r, "chatcmpl-", "chat.completion"}.whole(`"message":` + message)
}

func choicesUsage(usage gjson.Result) Usage {
	return Usage{Input: count(usage, "prompt_tokens"), Output: count(usage, "completion_tokens")}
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

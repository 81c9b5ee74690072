package wire

import (
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Chat is OpenAI's Chat Completions API.
var Chat = &API{
	Name:             "chat",
	Path:             "/chat/completions",
	Operation:        "chat",
	UsageOnRequest:   true,
	Openings:         []string{"messages.0.content", `messages.0.content.#(type=="text").text`},
	promptIsMessages: true,
	dialect:          openAI{},
	promptField:      "messages",
	endsWithDone:     true,
	inspect:          inspectChat,
	classify:         classifyChat,
	usage:            choicesUsage,
	state:            places(chatNamed...),
	issued:           func(answer []byte) []State { return findState(chatIssued, answer) },
	varying:          places(choicesVarying, chatDeltaTexts.under("choices.#.delta")),
	limit:            outputLimit{field: "max_tokens", byTarget: true, choices: true},
	readTurn:         chatTurn,
	dropReasoning:    func(messages node) []edit { return dropChatReasoning(messages, true) },
	dropThinking:     func(messages node) []edit { return dropChatReasoning(messages, false) },
	resume:           &resumption{ending: messageEnding, turn: messageTurn, flagged: true, read: readChunk, note: noteChunk, restate: restateChunk},
	reply:            chatReply,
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

func chatReply(r Reply) []byte {
	message := `{"role":"assistant","content":` + quote(r.Text) + `,"refusal":null}`
	if r.Stream {
		return choicesReply{r, "chatcmpl-", "chat.completion.chunk"}.streamed(`"delta":`+message, `"delta":{}`)
	}
	return choicesReply{r, "chatcmpl-", "chat.completion"}.whole(`"message":` + message)
}

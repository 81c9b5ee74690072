package sim

// chat is /v1/chat/completions.
type chat struct{ openAI }

type chatChoice struct {
	Index        int          `json:"index"`
	Message      *chatMessage `json:"message,omitempty"`
	Delta        *chatMessage `json:"delta,omitempty"`
	FinishReason *string      `json:"finish_reason"`
}

type chatMessage struct {
	Role      string         `json:"role,omitempty"`
	Content   *string        `json:"content,omitempty"`
	ToolCalls []chatToolCall `json:"tool_calls,omitempty"`
}

type chatToolCall struct {
	Index    *int         `json:"index,omitempty"` // only in a stream
	ID       string       `json:"id,omitempty"`
	Type     string       `json:"type,omitempty"`
	Function chatFunction `json:"function"`
}

type chatFunction struct {
	Name      string `json:"name,omitempty"`
	Arguments string `json:"arguments"`
}

func chatChunk(a *answer, choice chatChoice) completion[chatChoice] {
	return completion[chatChoice]{
		ID: "chatcmpl-" + a.id, Object: "chat.completion.chunk", Created: a.created, Model: a.model,
		Choices: []chatChoice{choice},
	}
}

func newChatToolCall(a *answer, arguments string) chatToolCall {
	return chatToolCall{ID: "call_" + a.id, Type: "function", Function: chatFunction{a.tool, arguments}}
}

func (chat) whole(a *answer) []byte {
	message := chatMessage{Role: "assistant"}
	if a.tool != "" {
		message.ToolCalls = []chatToolCall{newChatToolCall(a, a.text())}
	} else {
		message.Content = new(a.text())
	}
	body := chatChunk(a, chatChoice{Message: &message, FinishReason: finishReason(a)})
	body.Object = "chat.completion"
	return encode(body.withUsage(a))
}

func (chat) preamble(a *answer) []byte {
	return dataEvent(encode(chatChunk(a, chatChoice{Delta: &chatMessage{Role: "assistant", Content: new("")}})))
}

func (chat) token(a *answer, i int) []byte {
	delta := chatMessage{Content: &a.tokens[i]}
	if a.tool != "" {
		call := chatToolCall{Function: chatFunction{Arguments: a.tokens[i]}}
		if i == 0 {
			call = newChatToolCall(a, a.tokens[i])
		}
		call.Index = new(0)
		delta = chatMessage{ToolCalls: []chatToolCall{call}}
	}
	return dataEvent(encode(chatChunk(a, chatChoice{Delta: &delta})))
}

func (chat) ending(a *answer) []byte {
	return chatChunk(a, chatChoice{Delta: &chatMessage{}, FinishReason: finishReason(a)}).asEnding(a)
}

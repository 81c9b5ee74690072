package wire

import (
	"fmt"
	"strings"
	"time"
)

// ResponseIDPrefix begins the id of a response in the Responses API.
const ResponseIDPrefix = "resp_"

// Reply is an answer that the proxy gives itself. It reports no tokens used.
type Reply struct {
	// ID follows the prefix that the API gives its ids.
	ID, Model, Text string
	// Usage asks for the usage chunk of a chat or completions stream.
	Stream, Usage bool
	Choices       int
	Now           time.Time
}

// ReplyBody renders a reply as JSON, or as events if it is streamed. It fails on a route that answers with no text.
func (a *API) ReplyBody(r Reply) (body []byte, ok bool) {
	if a.reply == nil {
		return nil, false
	}
	return a.reply(r), true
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

// typedEvent frames an event that repeats its name as its type. Members are already JSON, each after a comma.
func typedEvent(name, members string) []byte {
	return frame(name, []byte(`{"type":`+quote(name)+members+`}`))
}

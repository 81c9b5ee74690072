package degrade

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// CapBody limits a request's answer to so many tokens. The api is a word of a
// target's `apis`, and field is the target's name for the limit in a chat request.
//
// Every limit in the body is lowered and none is raised. If the target would read
// none of them, one is renamed; if there is none, the target's own is added.
// Several choices share the limit, and a thinking budget is lowered with it.
// All other bytes stay. The result is the body itself and false when it needs no
// change, or when no valid request fits the limit.
func CapBody(api string, body []byte, limit int, field string) (capped []byte, applied bool) {
	return edited(api, body, func(r *wire.Request) (*wire.Request, bool) { return r.Capped(limit, field) })
}

// TrimBody drops a conversation's oldest exchanges until the request is estimated
// at maxPrompt tokens or fewer. System and developer messages and the current turn
// stay even if it then does not fit, and a tool call never parts from its result.
// The result is the body itself and false when nothing is dropped.
func TrimBody(api string, body []byte, maxPrompt int) (trimmed []byte, applied bool) {
	return edited(api, body, func(r *wire.Request) (*wire.Request, bool) { return r.Trimmed(maxPrompt) })
}

func edited(api string, body []byte, edit func(*wire.Request) (*wire.Request, bool)) ([]byte, bool) {
	route := wire.Named(api)
	if route == nil {
		return body, false
	}
	request, problem := wire.ReadRequest(route, body)
	if problem != nil {
		return body, false
	}
	request, applied := edit(request)
	return request.Body(), applied
}

// ReplyOptions describes the answer of a Reply step.
type ReplyOptions struct {
	// ID makes the answer's id, after the API's usual prefix.
	ID, Model, Text string
	// Usage asks for the usage chunk of a chat or completions stream.
	Stream, Usage bool
	// Choices is how often chat and completions repeat the text; 0 means once.
	Choices int
	Now     time.Time
}

// ReplyBody returns a whole answer in an API's shape: JSON, or server-sent events
// if it is streamed. It fails for an API that does not answer with text.
func ReplyBody(api string, r ReplyOptions) (body []byte, ok bool) {
	if route := wire.Named(api); route != nil {
		return route.ReplyBody(wire.Reply(r))
	}
	return nil, false
}

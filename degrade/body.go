package degrade

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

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

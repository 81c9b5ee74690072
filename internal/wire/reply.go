package wire

import "time"

// Reply is an answer that the proxy gives itself. It reports no tokens used.
type Reply struct {
	// ID follows the prefix that the API gives its ids.
	ID, Model, Text string
	// Usage asks for the usage chunk of a chat or completions stream.
	Stream, Usage bool
	Choices       int
	Now           time.Time
	// State is what the request names.
	State []State
}

// ReplyBody renders a reply as JSON, or as events if it is streamed. It fails on a route that answers with no text.
func (a *API) ReplyBody(r Reply) (body []byte, ok bool) {
	if a.reply == nil {
		return nil, false
	}
	return a.reply(r), true
}

// typedEvent frames an event that repeats its name as its type. Members are already JSON, each after a comma.
func typedEvent(name, members string) []byte {
	return frame(name, []byte(`{"type":`+quote(name)+members+`}`))
}

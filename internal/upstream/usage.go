package upstream

import (
	"net/http"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// AskingUsage has a stream report its usage, if the target can be asked for that. The caller is not shown what it did not ask for.
func (c *Client) AskingUsage(request *wire.Request) *wire.Request {
	if c.Provider.LacksFeature(wire.FieldFeature + "stream_options") {
		return request
	}
	return request.WithUsage()
}

// Usage is what a call that is over has used, given its answer and failure, either of which may be nil.
func (t *Trace) Usage(answer *Answer, failure *Failure, promptTokens int) (usage wire.Usage) {
	if answer != nil {
		usage = answer.Usage
	}
	if usage.Input == 0 && t.promptRead(failure) {
		usage.Input, usage.Estimated = promptTokens, true
	}
	return usage
}

// promptRead reports that the server took the request and did not refuse it, so that it has probably read the prompt.
func (t *Trace) promptRead(failure *Failure) bool {
	abandoned := t.Status == 0 && !t.Connected.IsZero() && failure != nil && (failure.Cancelled || failure.Cause == wire.TimedOut)
	return t.Status == http.StatusOK || abandoned
}

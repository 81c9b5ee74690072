package pipeline

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

var errNoAttempt = errors.New("llm_failover: the request did not pass through the llm_failover handler, so no policy was applied; use llm_proxy, or put both directives in the same block")

// forwarded lists the client's headers that go on to a target. Keys, cookies and addresses never do.
var forwarded = []string{
	"Accept", "User-Agent", "Cache-Control", "Anthropic-Version", "Anthropic-Beta", "Openai-Beta", "Traceparent", "Tracestate",
}

// Upstreams offers reverse_proxy the target that admission chose for this attempt.
func Upstreams(r *http.Request) ([]*reverseproxy.Upstream, error) {
	a := attemptOf(r)
	if a == nil {
		return nil, errNoAttempt
	}
	return []*reverseproxy.Upstream{{Dial: a.client.Address()}}, nil
}

// Select takes the offered target unless reverse_proxy's own passive checks
// hold it out. The attempt then ends unsent, and the race moves to the next target.
func Select(pool reverseproxy.UpstreamPool, r *http.Request) *reverseproxy.Upstream {
	a := attemptOf(r)
	if a == nil || len(pool) == 0 {
		return nil
	}
	if a.selected = true; !pool[0].Available() {
		return nil
	}
	return pool[0]
}

// RoundTrip sends an attempt, and returns a response only if it is the one for
// the client. The headers named in extra are forwarded too.
func RoundTrip(r *http.Request, extra []string) (*http.Response, error) {
	a := attemptOf(r)
	if a == nil {
		return nil, errNoAttempt
	}
	c := a.call
	header := make(http.Header)
	for name, values := range r.Header {
		if slices.Contains(forwarded, name) || slices.Contains(extra, name) {
			header[name] = values
		}
	}
	query := ""
	if r.URL.RawQuery != "" && r.URL.Query().Get("beta") == "true" {
		query = "beta=true" // Anthropic's SDKs mark beta calls so
	}
	c.sent.Add(1)
	a.answer, a.failure = a.client.Send(r.Context(), upstream.Call{
		Request: c.request, Attempt: a.ticket, Header: header, Query: query, StallTimeout: c.rules.StallTimeout,
	})
	var response *http.Response
	switch f := a.failure; {
	case f == nil:
		response, a.won = a.answer.Response, a.ticket.FirstToken(time.Now())
	case f.Cancelled:
	case f.Cause == wire.Rejected && c.undecided.Load() == 1:
		// Every target would refuse it. But one target's quirk must not end an attempt that is still running.
		status, header, body := a.providerError()
		response = &http.Response{StatusCode: status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: header, ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body))}
		a.won = a.ticket.Claim(time.Now())
	default:
		return nil, f
	}
	if !a.won {
		// reverse_proxy counts no failure for this error.
		return nil, context.Canceled
	}
	a.sign(response.Header)
	return response, nil
}

// sign says where a response came from.
func (a *attempt) sign(header http.Header) {
	header[headerTarget] = []string{a.client.Name}
	if a.client.Region != "" {
		header[headerRegion] = []string{a.client.Region}
	}
	header[headerAttempts] = []string{strconv.Itoa(int(a.call.sent.Load()))}
}

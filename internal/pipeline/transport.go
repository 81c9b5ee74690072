package pipeline

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/observe"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

var errNoAttempt = errors.New("llm_failover: the request did not pass through the llm_failover handler, so no policy was applied; use llm_proxy, or put both directives in the same block")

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
	a.selected = true
	if !pool[0].Available() {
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
	response, err := a.send(r, extra)
	if err != nil {
		return nil, err
	}
	c := a.contest
	a.keepBodyWhileContinuable(response)
	// No translation carries what a native target has signed.
	if a.dropsReasoning || a.translatedTo != "" && slices.ContainsFunc(c.request.State, isSigned) {
		c.reply.addDegraded(stepDropReasoning)
	}
	c.reply.signFrom(a, response.Header)
	return response, nil
}

func (a *attempt) send(r *http.Request, extra []string) (*http.Response, error) {
	broken := a.contest.broken
	a.dropsReasoning = broken != nil && broken.dropsReasoning
	if !a.ask(r, extra) {
		return nil, context.Canceled
	}
	if a.mayHaveRefusedReasoning() {
		a.askWithoutReasoning(r, extra)
	}
	if f := a.failure; f != nil && a.isCallersFault() {
		f.Cause = wire.Rejected
	} else if f != nil && f.Unexplained && f.Cause == wire.Rejected && !a.lesser {
		a.question(r.Context())
	}
	return a.contend()
}

// ask sets the attempt's answer or its failure. It reports false if there was nothing to send.
func (a *attempt) ask(r *http.Request, extra []string) bool {
	c := a.contest
	capField := a.client.CapField
	target, translated := a.client.Translated(a.ticket.Pattern(), c.request.API)
	if translated {
		capField = provider.MaxTokens // the translation gives it the target's name
	}
	request := c.payload.borrow(capField)
	if request == nil {
		return false // another attempt has won
	}
	if a.dropsReasoning {
		request, _ = request.Unsealed().WithoutReasoning()
	}
	transcript, request := c.transcribe(request, a.client)
	if request == nil {
		_ = (*lease)(c.payload).Close() // it never fails
		return false
	}
	a.promptTokens, a.trace = request.PromptTokens, upstream.Trace{}
	header := forwardedOf(r.Header, extra)
	if a.client.Passthrough {
		addBillingHeaders(header, r.Header)
	}
	call := upstream.Call{
		Request: request, CallerAPI: c.request.API, Header: header, Query: forwardedQuery(r),
		CallerKey:    upstream.CallerKey{Value: c.caller.ownKey, Bearer: firstKey(c.original.Header, config.APIKeyHeaders) == ""},
		StallTimeout: c.terms.rules.StallTimeout, Hold: c.holdLimit(), Transcript: transcript,
		BodyLease: (*lease)(c.payload), Memory: a.memory, Trace: &a.trace,
	}
	if !translated {
		call.Request = a.askForUsage(request.Unsealed())
	} else if a.failure = a.translate(&call, target); a.failure != nil {
		return true
	}
	c.reply.sent.Add(1)
	a.answer, a.failure = observe.Send(r.Context(), a.client, a.ticket, call)
	c.reply.sent.Add(int32(a.trace.Repeats))
	return true
}

// contend returns the attempt's response if the client is to get it.
// reverse_proxy counts no failure for context.Canceled, which a loser returns.
func (a *attempt) contend() (*http.Response, error) {
	c, f := a.contest, a.failure
	switch {
	case f == nil && a.answer.Empty:
		return a.contendEmpty()
	case f == nil:
		a.answeredAt = time.Now()
		if !a.ticket.FirstToken(a.answeredAt) {
			return nil, context.Canceled
		}
		if c.alarm != nil {
			c.alarm.Stop()
		}
		if c.holdLimit() > 0 {
			// A refusal on content is relayed with what came before it, and not asked of another target.
			if broke := a.answer.Hold(); broke != nil && broke.Cause != wire.Rejected {
				return nil, broke
			}
		}
		a.won = true
		return a.answer.Response, nil
	case f.Cancelled:
		return nil, context.Canceled
	case f.Cause == wire.Rejected && c.undecided.Load() == 1 && c.broken == nil && !a.lesser:
		// Every target would refuse it. But one target's quirk must not end an attempt that is still running.
		a.won = a.ticket.Claim(time.Now())
		if !a.won {
			return nil, context.Canceled
		}
		e := a.providerError()
		c.reply.code = e.code
		return &http.Response{StatusCode: e.status, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1, Header: e.header, ContentLength: int64(len(e.body)), Body: io.NopCloser(bytes.NewReader(e.body))}, nil
	}
	return nil, f
}

// isCallersFault reports a failure that would count against another target, but here lies with the caller.
func (a *attempt) isCallersFault() bool {
	f, request := a.failure, a.contest.request
	if f.CallersOwn && f.Cause != wire.RateLimited {
		return true
	}
	// The state that it names is gone.
	return f.Status == http.StatusNotFound && len(request.State) > 0 && (f.Cause != wire.NotServed || request.Model == "")
}

func forwardedOf(all http.Header, extra []string) http.Header {
	header := make(http.Header)
	for name, values := range all {
		if slices.Contains(config.ForwardedHeaders, name) || slices.Contains(extra, name) {
			header[name] = values
		}
	}
	return header
}

// addBillingHeaders adds those that go with a caller's own key: they say whose account it is to use.
func addBillingHeaders(to, from http.Header) {
	for name, values := range from {
		if name == "Openai-Project" || name == "Openai-Organization" || strings.HasPrefix(name, "Anthropic-") {
			to[name] = values
		}
	}
}

// forwardedQuery is the part of the client's query that goes on to a target.
func forwardedQuery(r *http.Request) string {
	if r.URL.RawQuery != "" && r.URL.Query().Get("beta") == "true" {
		return "beta=true" // Anthropic's SDKs mark beta calls so
	}
	return ""
}

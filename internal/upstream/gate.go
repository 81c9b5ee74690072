package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// maxHeldBytes bounds what is held back before the answer counts as begun: a
// stream's preamble, or an answer that is not streamed.
const maxHeldBytes = 32 << 20

// errorBodyTime is how long failover waits for the text of an error.
const errorBodyTime = time.Second

// Answer is a response that has really begun.
type Answer struct {
	// Response has a cleaned header and a decoded body. A stream's body holds
	// whole events only, and ends with an error event if the target breaks off.
	Response *http.Response
	*progress
}

// progress is what reading an answer has shown. It is complete once the body is closed.
type progress struct {
	// Failure is why the answer broke off, or nil.
	Failure *Failure
	Usage   wire.Usage
	// Dropped counts events that were not valid JSON.
	Dropped int

	whole                 bool
	streaming, longestGap time.Duration
}

// Outcome is what the answer means for admission.
func (p *progress) Outcome() admission.Outcome {
	switch {
	case p.Failure != nil:
		return p.Failure.Outcome()
	case !p.whole:
		return admission.Outcome{Result: admission.Cancelled}
	}
	return admission.Outcome{Result: admission.Completed, Streaming: p.streaming, LongestGap: p.longestGap, OutputTokens: p.Usage.Output}
}

// exchange is one call to a target.
type exchange struct {
	client  *Client
	call    Call
	ctx     context.Context
	cancel  context.CancelCauseFunc
	secrets secrets

	response *http.Response
	// raw is the body as it comes, and body the same decoded.
	raw, body io.ReadCloser
	// watchdog cancels a stream that stays silent.
	watchdog *time.Timer
	closed   bool
	progress progress
}

func (x *exchange) close() {
	if x.closed {
		return
	}
	x.closed = true
	if x.watchdog != nil {
		x.watchdog.Stop()
	}
	for _, body := range []io.Closer{x.raw, x.body} {
		if body != nil {
			_ = body.Close() // nothing more is wanted from it
		}
	}
	x.cancel(nil)
	x.client.pool.busy.Add(-1)
}

func (x *exchange) open() (*Answer, *Failure) {
	if x.call.Request.Stream {
		x.watchdog = time.AfterFunc(x.call.StallTimeout, func() { x.cancel(errStalled) })
	}
	response, err := x.client.pool.transport.RoundTrip(x.newRequest()) //nolint:bodyclose // closed by close
	if err != nil {
		return nil, x.broken(wire.Unreachable, err)
	}
	x.response, x.raw = response, response.Body
	requests, tokens := wire.Allowances(response.Header, time.Now())
	x.call.Attempt.Allow(admission.Allowance(requests), admission.Allowance(tokens), time.Now())
	body, err := wire.Decode(response.Header.Get("Content-Encoding"), response.Body)
	if err != nil {
		return nil, x.broken(wire.BadResponse, err)
	}
	x.body, response.Trailer = body, nil
	x.secrets.cleanHeader(response.Header)
	switch status := response.StatusCode; {
	case status >= http.StatusBadRequest:
		// An error whose body is cut or never comes still has its status.
		defer time.AfterFunc(errorBodyTime, func() { x.cancel(errStalled) }).Stop()
		text, _ := io.ReadAll(io.LimitReader(x.body, wire.MaxErrorBytes))
		return nil, x.reported(status, text)
	case status != http.StatusOK:
		// A redirect is not followed: the key would go with it.
		return nil, observed(wire.BadResponse, fmt.Errorf("status %d", status))
	}
	response.Header.Del("Retry-After")
	if x.call.Request.Stream {
		return x.openStream()
	}
	return x.openWhole()
}

// openWhole reads an answer to its end before any of it is relayed, so that a break can still be retried.
func (x *exchange) openWhole() (*Answer, *Failure) {
	held, err := io.ReadAll(io.LimitReader(x.body, maxHeldBytes+1))
	if err != nil {
		return nil, x.broken(wire.Cut, err)
	}
	body := &wholeBody{exchange: x, rest: bytes.NewReader(held)}
	if x.response.Body = body; len(held) > maxHeldBytes {
		// Too large to be an error: the remainder flows through, and a break aborts the connection.
		body.rest, x.response.ContentLength = io.MultiReader(body.rest, x.body), -1
		return &Answer{x.response, &x.progress}, nil
	}
	kind, usage := x.call.Request.API.InspectAnswer(held)
	switch kind {
	case wire.Failure:
		return nil, x.reported(http.StatusOK, held)
	case wire.Malformed:
		return nil, observed(wire.BadResponse, errors.New("the answer is not JSON"))
	}
	x.progress.Usage, x.progress.whole = usage, true
	x.response.ContentLength = int64(len(held))
	x.response.Header.Set("Content-Length", strconv.Itoa(len(held)))
	return &Answer{x.response, &x.progress}, nil
}

type wholeBody struct {
	*exchange
	rest io.Reader
}

func (b *wholeBody) Read(p []byte) (int, error) {
	n, err := b.rest.Read(p)
	if errors.Is(err, io.EOF) {
		b.progress.whole = true
	} else if err != nil {
		b.progress.Failure = b.broken(wire.Cut, err)
	}
	return n, err
}

func (b *wholeBody) Close() error {
	b.close()
	return nil
}

// openStream reads until the first real output, or the end of an answer that has none.
func (x *exchange) openStream() (*Answer, *Failure) {
	if strings.HasPrefix(x.response.Header.Get("Content-Type"), "application/json") {
		// A client's SDK would take a plain answer for an empty stream.
		if _, failure := x.openWhole(); failure != nil {
			return nil, failure
		}
		return nil, observed(wire.BadResponse, errors.New("the answer is not a stream"))
	}
	r := &relay{exchange: x, framer: wire.NewFramer(x.body), stream: wire.NewStream(x.call.Request)}
	for !r.begun && !r.over {
		if r.advance(); !r.begun && len(r.pending) > maxHeldBytes {
			return nil, observed(wire.BadResponse, errors.New("the preamble is larger than 32 MiB"))
		}
	}
	if !r.begun && x.progress.Failure != nil {
		return nil, x.progress.Failure
	}
	if !strings.HasPrefix(x.response.Header.Get("Content-Type"), "text/event-stream") {
		x.response.Header.Set("Content-Type", "text/event-stream")
	}
	x.response.Body, x.response.ContentLength = r, -1
	return &Answer{x.response, &x.progress}, nil
}

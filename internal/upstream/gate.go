package upstream

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/watchdog"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// maxHeldBytes bounds what is held back before the answer counts as begun: a
// stream's preamble, or an answer that is not streamed.
const maxHeldBytes = 32 << 20

// errorBodyTime is how long failover waits for the text of an error.
const errorBodyTime = time.Second

// exchange is one call to a target.
type exchange struct {
	client *Client
	// call has lost the fields that lead to the request's body.
	call Call
	// adapted is the call as the provider takes it, also without its body.
	adapted              provider.Call
	targetAPI, callerAPI *wire.API
	sent                 *requestBody
	ctx                  context.Context
	cancel               context.CancelCauseFunc
	secrets              secrets
	// reserved is the memory that Call.Memory has granted, besides translationBytes for Call.Translation.
	reserved, translationBytes int

	answer Answer
	// raw is the body as it comes, and body the same decoded.
	raw, body io.ReadCloser
	watchdog  watchdog.Watchdog
	closed    bool
}

func (x *exchange) close() {
	if x.closed {
		return
	}
	x.closed = true
	x.watchdog.Stop()
	for _, body := range []io.Closer{x.raw, x.body} {
		if body != nil {
			_ = body.Close() // nothing more is wanted from it
		}
	}
	x.cancel(nil)
	x.sent.recall()
	x.client.pool.busy.Add(-1)
}

func (x *exchange) open(request *wire.Request) *Failure {
	// The request is not read after the round trip, by when its memory may be another's.
	var stream *wire.Stream
	if request.Stream {
		stream = wire.NewStream(request)
		x.watchdog.Expired, x.watchdog.Started = func() { x.cancel(ErrStalled) }, time.Now()
		x.watchdog.Expect(x.call.StallTimeout)
	}
	response, err := x.sendAuthorized(x.newRequest()) //nolint:bodyclose // closed by close
	x.sent.giveBack()
	if err != nil {
		return x.broken(wire.Unreachable, err)
	}
	x.answer.Response, x.raw = response, response.Body
	trace := x.call.Trace
	trace.Responded, trace.Status = time.Now(), response.StatusCode
	trace.Requests, trace.Tokens = wire.Allowances(response.Header, trace.Responded)
	body, err := wire.Decode(response.Header.Get("Content-Encoding"), response.Body, x.call.Memory)
	if err != nil {
		return x.broken(wire.BadResponse, err)
	}
	x.body, response.Trailer = body, nil
	x.secrets.cleanHeader(response.Header)
	switch status := response.StatusCode; {
	case status >= http.StatusBadRequest:
		// An error whose body is cut or never comes still has its status.
		defer time.AfterFunc(errorBodyTime, func() { x.cancel(ErrStalled) }).Stop()
		text, _ := io.ReadAll(io.LimitReader(&meter{exchange: x}, wire.MaxErrorBytes))
		return x.reported(status, text)
	case status == http.StatusNoContent && x.targetAPI.Method == http.MethodDelete:
	case status != http.StatusOK:
		// A redirect is not followed: the key would go with it.
		return observed(wire.BadResponse, fmt.Errorf("status %d", status))
	}
	delete(response.Header, "Retry-After")
	if unwrap := x.adapted.Unwrap; unwrap != nil {
		x.body, response.ContentLength = readCloser{unwrap(response.Header, x.body), x.body}, -1
	}
	if stream != nil {
		return x.openStream(stream)
	}
	if failure := x.openWhole(); failure != nil || x.call.Translation == nil {
		return failure
	}
	return x.translateWhole()
}

// openStream reads until the first real output, or the end of an answer that has none.
func (x *exchange) openStream(stream *wire.Stream) *Failure {
	response := x.answer.Response
	contentType := response.Header.Get("Content-Type")
	if strings.HasPrefix(contentType, "application/json") && x.opensAsJSON() {
		// A client's SDK would take a plain answer for an empty stream.
		if failure := x.openWhole(); failure != nil {
			return failure
		}
		return observed(wire.BadResponse, errors.New("the answer is not a stream"))
	}
	r := &relay{exchange: x, source: meter{exchange: x}, stream: stream}
	r.framer = wire.NewFramer(&r.source)
	for !r.begun && !r.over {
		r.advance()
		if !r.begun && len(r.pending) > maxHeldBytes {
			return observed(wire.BadResponse, errors.New("the preamble is larger than 32 MiB"))
		}
	}
	if !r.begun && x.answer.Failure != nil {
		return x.answer.Failure
	}
	x.answer.Empty = stream.Empty()
	if !strings.HasPrefix(contentType, "text/event-stream") {
		response.Header.Set("Content-Type", "text/event-stream")
	}
	response.Body, response.ContentLength, x.answer.relay = r, -1, r
	return nil
}

// opensAsJSON tells a plain answer from events that a server has labelled as JSON.
func (x *exchange) opensAsJSON() bool {
	const enough = 64
	source := bufio.NewReaderSize(x.body, enough)
	x.body = readCloser{source, x.body}
	for size := 1; size <= enough; size++ {
		opening, err := source.Peek(size)
		if err != nil {
			break
		}
		// The last three are the bytes of a byte order mark.
		if c := opening[size-1]; strings.IndexByte(" \t\r\n\xef\xbb\xbf", c) < 0 {
			return c == '{' || c == '['
		}
	}
	return true
}

package upstream

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/progress"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/translate"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Call is one attempt's request.
type Call struct {
	// Request is in the target's API.
	Request *wire.Request
	// CallerAPI is the API in which the answer and its errors are given. Nil means the request's.
	CallerAPI *wire.API
	// Translation puts the answer in CallerAPI. It is nil if that is the request's.
	Translation *translate.Answer
	// Model is the target's name for the model. Empty keeps the request's.
	Model string
	// Pattern is the target's entry for the model.
	Pattern string
	// Header is sent on, and belongs to the call.
	Header http.Header
	// Query is added to the target's own, unless the API has one to add.
	Query string
	// StallTimeout bounds the silence in a stream.
	StallTimeout time.Duration
	// SendOnce is for a caller that counts each request, and so replaces a closed connection itself.
	SendOnce bool
	// CallerKey is sent only to an endpoint with Passthrough, as its key.
	CallerKey CallerKey
	// Hold is how many bytes Answer.Hold may keep back.
	Hold int64
	// Transcript, if set, records the answer so that it can be continued, and belongs to the call.
	// One that Transcript.Continue made, with this Request, makes the call a continuation.
	Transcript *wire.Transcript
	// Memory is charged for what is held back of the answer. The caller releases it once the body is closed or Send has failed.
	Memory *memory.Account
	// BodyLease, if set, is closed exactly once, on any goroutine, when this call can no longer read the
	// request's body: as a rule before Send returns, and at the latest when Send fails or the answer
	// is closed.
	BodyLease io.Closer
	// Trace, if set, is filled in. It is readable once Send has failed or the body is closed.
	Trace *Trace
	// Progress, if set, follows a stream as it comes.
	Progress *progress.Meter
	// NoBackup forbids running it at two of the target's replicas at once.
	NoBackup bool

	// replica is the address to send it to, and fault the injected one that hits it. Either may be unset.
	replica string
	fault   *injection
}

// CallerKey is a caller's own key for a provider.
type CallerKey struct {
	Value string
	// Bearer says that it came as a bearer token.
	Bearer bool
}

// Trace is what a call saw on its way.
type Trace struct {
	// Connected is zero if there never was a connection.
	Connected time.Time
	Reused    bool
	// Repeats counts the times that the request was sent again within the call.
	Repeats int
	// LostPrompts counts the other replicas that probably read the prompt, and whose answer was not used.
	LostPrompts int
	// Replica is the address of the one that answered, or failed. It is empty for a target without replicas.
	Replica string
	// Malformed counts the events that were not valid JSON.
	Malformed int
	// HeldBack is the time that an injected fault took before that.
	HeldBack time.Duration
	// Responded is when the response's header came, and Status its own status. Both are zero without one.
	Responded time.Time
	Status    int
	// Requests and Tokens are what that header said of the target's rate limits.
	Requests, Tokens wire.Allowance
}

var errNoContinuation = errors.New("the target had nothing to add to the answer")

// Send returns once the answer has really begun, or has failed. The caller closes the answer's body.
func (c *Client) Send(ctx context.Context, call Call) (*Answer, *Failure) {
	if call.Trace == nil {
		call.Trace = new(Trace)
	}
	call.fault = c.Faults.draw(c.Name)
	if c.Replicas != nil {
		return c.sendToReplicas(ctx, call)
	}
	return c.send(ctx, call)
}

// send makes one exchange with one server.
func (c *Client) send(ctx context.Context, call Call) (*Answer, *Failure) {
	request := call.Request
	call.Trace.Replica = call.replica
	continues := call.Transcript != nil && call.Transcript.Joining()
	x := &exchange{client: c, targetAPI: request.API, callerAPI: cmp.Or(call.CallerAPI, request.API)}
	pieces, fits := x.adapt(call)
	x.sent = newRequestBody(pieces, call.BodyLease)
	call.Request, call.BodyLease = nil, nil
	x.call, x.answer.Transcript = call, call.Transcript
	x.ctx, x.cancel = context.WithCancelCause(ctx)
	c.pool.busy.Add(1)

	if !fits {
		failure := x.broken(wire.Cut, memory.ErrFull)
		x.close()
		return nil, failure
	}
	failure := x.open(request)
	if failure == nil && continues && x.answer.Empty {
		failure = observed(wire.Rejected, errNoContinuation)
	}
	if failure == nil {
		return &x.answer, nil
	}
	x.close()
	// The caller's request was sound, so a refusal is of the continuation, which another target may take.
	// Servers refuse with 500 too, and one outage's many continuations must not exclude the fallback.
	if continues && (failure.Cause == wire.Rejected || failure.Cause == wire.Refused || failure.Status == http.StatusInternalServerError) {
		failure.Cause, failure.declined = wire.Refused, true
	}
	return nil, failure
}

// adapt puts the call as the provider expects it, and returns the body to send, unless memory forbids.
func (x *exchange) adapt(call Call) (pieces [][]byte, fits bool) {
	x.adapted = provider.Call{Request: call.Request, Model: cmp.Or(call.Model, call.Request.Model), Header: call.Header}
	if call.Header == nil {
		x.adapted.Header = make(http.Header)
	}
	x.secrets = x.client.addHeaders(x.adapted.Header, call.CallerKey)
	x.client.Provider.Adapt(&x.adapted)
	pieces, x.adapted.Request = x.adapted.Body(), nil
	if x.adapted.Wrap == nil {
		return pieces, true
	}
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	if !call.Memory.Need(size + size/3) {
		return nil, false
	}
	return [][]byte{x.adapted.Wrap(pieces)}, true
}

func (x *exchange) newRequest() *http.Request {
	header := x.adapted.Header
	// A compressed stream is held back by its compressor.
	header["Accept-Encoding"] = []string{"identity"}
	if x.sent.size > 0 {
		header["Content-Type"] = []string{"application/json"}
	}
	ctx := httptrace.WithClientTrace(x.ctx, &httptrace.ClientTrace{GotConn: x.connected})
	request := x.client.newRequest(ctx, cmp.Or(x.targetAPI.Method, http.MethodPost), x.adapted.Path, x.adapted.RawPath, header)
	if query := cmp.Or(x.targetAPI.Query, x.call.Query); query != "" {
		request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&"+query, "&")
	}
	if x.sent.size > 0 {
		request.GetBody, request.ContentLength = x.sent.open, x.sent.size
		request.Body, _ = x.sent.open() // it fails only after the round trip
	}
	return aim(request, x.call.replica)
}

// transmit sends a request once more if a kept connection turns out to be closed.
// That is no fault of the target: llama.cpp closes its own after each stream, unannounced.
func (x *exchange) transmit(request *http.Request) (*http.Response, error) {
	response, err := x.client.pool.transport.RoundTrip(request)
	if err == nil || x.call.SendOnce || !x.call.Trace.Reused || time.Since(x.call.Trace.Connected) > staleWithin || x.ctx.Err() != nil {
		return response, err
	}
	// Whatever closed that connection may have closed every idle one.
	return x.client.pool.fresh.RoundTrip(x.repeat(request))
}

// repeat returns a request that has been sent, ready to be sent again.
func (x *exchange) repeat(request *http.Request) *http.Request {
	x.call.Trace.Repeats++
	again := request.Clone(request.Context())
	if again.GetBody != nil {
		again.Body, _ = x.sent.open() // it fails only after the round trip
	}
	return again
}

// staleWithin is a round trip across the world, by when a closed connection has shown itself.
const staleWithin = 400 * time.Millisecond

func (x *exchange) connected(info httptrace.GotConnInfo) {
	x.call.Trace.Connected, x.call.Trace.Reused = time.Now(), info.Reused
}

// reserve asks for the memory to hold size bytes in all.
func (x *exchange) reserve(size int) bool {
	if size > x.reserved && !x.call.Memory.Take(size-x.reserved) {
		return false
	}
	x.reserved = max(x.reserved, size)
	return true
}

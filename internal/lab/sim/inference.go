package sim

import (
	"context"
	"net"
	"net/http"
	"time"
)

const overloadedMessage = "The simulated region is overloaded."

// inference serves one API. Each request gets its own api value, since a
// stream may number its events.
func (r *Region) inference(newAPI func() api) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		format := newAPI()
		in, err := readRequest(w, req)
		if err != nil {
			fail(w, format, http.StatusBadRequest, "The body could not be read.")
			return
		}
		e := exchange{region: r, w: w, req: req, api: format, answer: r.compose(in, r.requests.Add(1))}
		if streaming, ok := format.(streamingAPI); ok && in.stream {
			e.stream = streaming
		}
		e.fault, e.firstToken = r.draw(in)
		r.observe(req, in)

		ctx := req.Context()
		if r.opts.IgnoreCancel {
			ctx = connectionOf(req).serving
		}
		if e.serve(ctx) != nil {
			r.cancelled.Add(1)
		}
	}
}

func (r *Region) observe(req *http.Request, in request) {
	if r.opts.Observe == nil {
		return
	}
	r.opts.Observe(Arrival{
		Time: time.Now(), Region: r.opts.Name,
		Path: req.URL.Path, Query: req.URL.RawQuery, Header: req.Header, Body: in.body,
		Model: in.model, User: in.user, Stream: in.stream, PromptBytes: len(in.prompt),
	})
}

// exchange is one inference request on its way through a region.
type exchange struct {
	region     *Region
	w          http.ResponseWriter
	req        *http.Request
	api        api
	stream     streamingAPI // nil for a non-streamed call
	answer     *answer
	fault      Fault
	firstToken time.Duration
}

// serve returns an error only when the work was cancelled.
func (e *exchange) serve(ctx context.Context) error {
	if err := e.region.work(ctx, e.region.networkDelay(connectionOf(e.req))); err != nil {
		return err
	}
	if e.fault.Kind == Hang {
		<-e.req.Context().Done()
		return e.req.Context().Err()
	}
	if e.fault.Kind == Status {
		if e.fault.RetryAfter != "" {
			e.w.Header().Set("Retry-After", e.fault.RetryAfter)
		}
		fail(e.w, e.api, e.fault.Status, "The simulated region is failing.")
		return nil
	}
	if !e.region.accept(e.w, e.req, e.api, e.answer.request) {
		return nil
	}

	// Like vLLM, start a stream before it has a slot: the 200 proves nothing.
	if e.stream != nil {
		e.w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
		e.w.Header().Set("Cache-Control", "no-cache")
		send(e.w, e.stream.preamble(e.answer))
	} else {
		e.w.Header().Set("Content-Type", "application/json")
	}

	switch {
	case e.fault.Kind == Stall:
		return e.stall()
	case e.fault.Kind == StreamError && e.stream != nil:
		send(e.w, e.stream.overloaded(e.answer))
	case e.fault.Kind == StreamError:
		reply(e.w, http.StatusOK, e.api.failure(http.StatusServiceUnavailable, overloadedMessage))
	default:
		if err := e.generate(ctx); err != nil {
			return err
		}
		e.finish()
	}
	return nil
}

// stall ends with the client even under IgnoreCancel, as it does no work.
func (e *exchange) stall() error {
	ping := []byte("\n") // what gateways put ahead of a slow JSON body
	if e.stream != nil {
		ping = e.stream.ping()
	}
	for {
		send(e.w, ping)
		if err := e.region.work(e.req.Context(), e.region.opts.PingInterval); err != nil {
			return err
		}
	}
}

// generate holds a slot for as long as the tokens take.
func (e *exchange) generate(ctx context.Context) error {
	r, a := e.region, e.answer
	if err := r.slots.acquire(ctx); err != nil {
		return err
	}
	defer r.slots.release()

	r.inputTokens.Add(int64(a.promptTokens()))
	a.cachedTokens = r.cache.use(a.prompt)
	prefill := time.Duration(a.promptTokens()-a.cachedTokens) * r.opts.Prefill
	if err := r.work(ctx, e.firstToken+prefill); err != nil {
		return err
	}
	if _, generatesNothing := e.api.(embeddings); generatesNothing {
		return nil
	}
	if err := e.think(ctx); err != nil {
		return err
	}
	// Pace against the start, so that timer slack does not add up.
	start := time.Now()
	for i := range e.tokensToSend() {
		if err := r.work(ctx, e.fault.tokenTime(i, r.opts.TokenGap)-time.Since(start)); err != nil {
			return err
		}
		r.outputTokens.Add(1)
		if e.stream != nil {
			send(e.w, e.stream.token(a, i))
		}
	}
	return nil
}

func (e *exchange) tokensToSend() int {
	if e.fault.cuts() {
		return min(e.fault.AfterTokens, len(e.answer.tokens))
	}
	return len(e.answer.tokens)
}

func (e *exchange) finish() {
	if e.fault.cuts() {
		e.cut()
		return
	}
	e.region.completed.Add(1)
	if e.stream != nil {
		send(e.w, e.stream.ending(e.answer))
	} else {
		reply(e.w, http.StatusOK, e.api.whole(e.answer))
	}
}

func (e *exchange) cut() {
	var broken []byte
	switch {
	case e.stream == nil:
		broken = e.api.whole(e.answer)
	case e.fault.Kind == CutMidEvent:
		broken = e.stream.token(e.answer, e.tokensToSend()%len(e.answer.tokens))
	}
	send(e.w, broken[:len(broken)/2])

	if tcp, ok := connectionOf(e.req).Conn.(*net.TCPConn); ok && e.fault.Kind == CutReset {
		// Without lingering, closing sends RST. Both calls fail only if the
		// connection is already gone.
		_ = tcp.SetLinger(0)
		_ = tcp.Close()
	}
}

package pipeline

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

type attemptKey struct{}

// attempt is one call of the next handler. Its fields belong to its goroutine until that returns.
type attempt struct {
	call     *call
	ticket   *admission.Attempt
	client   *upstream.Client
	replacer *caddy.Replacer
	cancel   context.CancelFunc

	// selected says that reverse_proxy asked for an upstream, and won that the client gets this response.
	selected, won bool
	answer        *upstream.Answer
	failure       *upstream.Failure
	// err and panicked are how the next handler ended.
	err      error
	panicked any
}

func attemptOf(r *http.Request) *attempt {
	a, _ := r.Context().Value(attemptKey{}).(*attempt)
	return a
}

// launch gives the attempt a request, variables and a writer of its own, since attempts run at once.
func (c *call) launch(ctx context.Context, ticket *admission.Attempt) {
	a := &attempt{call: c, ticket: ticket, client: c.Clients[ticket.Target()], replacer: c.newAttemptReplacer()}
	ctx, a.cancel = context.WithCancel(context.WithValue(ctx, attemptKey{}, a))
	w := &attemptWriter{attempt: a, header: c.header.Clone()}

	r := c.original.Clone(ctx)
	r.Body, r.GetBody, r.ContentLength, r.TransferEncoding, r.Trailer = http.NoBody, nil, 0, nil, nil
	// Caddy's debug log would print the keys that it does not know to redact.
	for _, name := range []string{"Authorization", "X-Api-Key", "Api-Key"} {
		delete(r.Header, name)
	}
	r = caddyhttp.PrepareRequest(r, a.replacer, w, ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server))
	maps.Copy(variables(r.Context()), variables(ctx))
	r = r.WithContext(context.WithValue(r.Context(), caddyhttp.OriginalRequestCtxKey, ctx.Value(caddyhttp.OriginalRequestCtxKey)))

	c.attempts = append(c.attempts, a)
	c.undecided.Add(1)
	c.running.Go(func() {
		defer a.finish()
		a.err = c.next.ServeHTTP(w, r)
	})
}

func variables(ctx context.Context) map[string]any {
	return ctx.Value(caddyhttp.VarsCtxKey).(map[string]any)
}

// finish reports how the attempt went and frees its slot, whatever happened.
func (a *attempt) finish() {
	if a.panicked = recover(); a.panicked != nil {
		if err, _ := a.panicked.(error); !errors.Is(err, http.ErrAbortHandler) {
			a.call.Log.Error("attempt panicked", zap.Any("panic", a.panicked), zap.ByteString("stack", debug.Stack()))
		}
	}
	outcome := admission.Outcome{Result: admission.Skipped}
	switch {
	case a.answer != nil:
		_ = a.answer.Response.Body.Close() // the answer keeps its own errors
		outcome, a.failure = a.answer.Outcome(), a.answer.Failure
		a.client.LogFailure("answer broke off", a.failure, zap.String("request_id", a.call.id))
		telemetry.CountDroppedEvents(a.client.Name, a.answer.Dropped)
	case a.failure != nil:
		outcome = a.failure.Outcome()
		a.client.LogFailure("attempt failed", a.failure, zap.String("request_id", a.call.id))
	case !a.selected && !a.won:
		// The request never reached reverse_proxy, and no other attempt would.
		if a.won = a.ticket.Claim(time.Now()); a.err == nil {
			a.err = caddyhttp.Error(http.StatusInternalServerError, errNoProxy)
		}
	}
	a.call.undecided.Add(-1)
	a.ticket.Finish(outcome, time.Now())
	a.call.wake()
}

var errNoProxy = errors.New("llm_failover: no reverse_proxy with `transport llm_failover` handled the request; use llm_proxy, or give both directives the same matcher")

// conclude ends the handler as the winner ended: net/http aborts a response only for a panic on its own goroutine.
func (a *attempt) conclude() error {
	if a.panicked != nil {
		panic(a.panicked)
	}
	return a.err
}

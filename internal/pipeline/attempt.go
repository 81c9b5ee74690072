package pipeline

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"runtime/debug"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

type attemptKey struct{}

// attempt is one call of the next handler. Its fields belong to its goroutine until it is finished.
type attempt struct {
	contest  *contest
	ticket   *admission.Attempt
	client   *upstream.Client
	replacer *caddy.Replacer
	cancel   context.CancelFunc
	writer   attemptWriter
	request  *http.Request

	// selected says that reverse_proxy asked for an upstream, and won that the client gets this response.
	selected, won bool
	// lesser says that it asks for another model than the client did.
	lesser bool
	// dropsReasoning says that it sends the request without its signed or encrypted reasoning.
	dropsReasoning bool
	answer         *upstream.Answer
	failure        *upstream.Failure
	// memory is what its answer has taken of the memory budget.
	memory *memory.Account
	// err and panicked are how the next handler ended.
	err      error
	panicked any

	// translatedTo is the API in which it asks, if that is not the caller's.
	translatedTo string
	// promptTokens estimates the prompt as it was sent.
	promptTokens                   int
	kind                           string
	startedAt, answeredAt, endedAt time.Time
	trace                          upstream.Trace
	outcome                        admission.Outcome
	bill                           bill
	// span is nil unless the request is traced.
	span trace.Span
}

func attemptOf(r *http.Request) *attempt {
	a, _ := r.Context().Value(attemptKey{}).(*attempt)
	return a
}

// newAttempt gives the attempt a request, variables and a writer of its own, since attempts run at once.
func (c *contest) newAttempt(ctx context.Context, step admission.Step) *attempt {
	a := &attempt{contest: c, ticket: step.Attempt, client: c.Clients[step.Attempt.Target()], kind: c.kindOf(step), startedAt: time.Now()}
	a.replacer, a.writer.attempt, a.lesser = a.newReplacer(), a, slices.Contains(c.reply.degraded, string(degrade.Model))
	a.memory = c.Memory.Account(c.Config.MaxMemory)
	ctx, a.cancel = context.WithCancel(context.WithValue(ctx, attemptKey{}, a))

	r := c.original.Clone(ctx)
	r.Body, r.GetBody, r.ContentLength, r.TransferEncoding, r.Trailer = http.NoBody, nil, 0, nil, nil
	// Caddy's debug log would print the keys that it does not know to redact.
	for _, name := range config.SDKKeyHeaders {
		delete(r.Header, name)
	}
	delete(r.Header, c.Config.ClientKeyHeader)
	a.span = telemetry.StartSpan(ctx, r.Header, a.startedAt)
	r = caddyhttp.PrepareRequest(r, a.replacer, &a.writer, c.Server)
	maps.Copy(variables(r.Context()), variables(ctx))
	a.request = r.WithContext(context.WithValue(r.Context(), caddyhttp.OriginalRequestCtxKey, ctx.Value(caddyhttp.OriginalRequestCtxKey)))

	c.attempts = append(c.attempts, a)
	c.undecided.Add(1)
	return a
}

func (c *contest) kindOf(step admission.Step) string {
	switch {
	case step.Hedge:
		return "hedge"
	case c.broken != nil:
		return "resume"
	case len(c.attempts) > 0:
		return "retry"
	}
	return "first"
}

func variables(ctx context.Context) map[string]any {
	return ctx.Value(caddyhttp.VarsCtxKey).(map[string]any)
}

func (a *attempt) serve() {
	defer func() {
		a.panicked = recover()
		if a.panicked == nil {
			return
		}
		if err, _ := a.panicked.(error); !errors.Is(err, http.ErrAbortHandler) {
			a.contest.Log.Error("attempt panicked", zap.Any("panic", a.panicked), zap.ByteString("stack", debug.Stack()))
		}
	}()
	a.err = a.contest.next.ServeHTTP(&a.writer, a.request)
	a.writer.close()
}

// finish reports how the attempt went and frees its slot, whatever happened.
func (a *attempt) finish() {
	c := a.contest
	a.outcome = admission.Outcome{Result: admission.Skipped}
	switch {
	case a.answer != nil:
		_ = a.answer.Response.Body.Close() // the answer keeps its own errors
		a.outcome, a.failure = a.answer.Outcome(), a.answer.Failure
		a.logFailure("answer broke off")
	case a.failure != nil:
		a.outcome = a.failure.Outcome()
		a.logFailure("attempt failed")
	case !a.selected && !a.won:
		// The request never reached reverse_proxy, and no other attempt would.
		a.won = a.ticket.Claim(time.Now())
		if a.err == nil {
			a.err = caddyhttp.Error(http.StatusInternalServerError, errNoProxy)
		}
	}
	telemetry.CountDroppedEvents(a.client.Name, a.trace.Malformed)
	a.memory.Release()
	c.undecided.Add(-1)
	a.endedAt = time.Now()
	a.pay(a.endedAt)
	a.ticket.Finish(a.outcome, a.endedAt)
	c.wake()
}

func (a *attempt) logFailure(message string) {
	if a.failure != nil {
		a.client.LogFailure(message, a.failure, zap.String("request_id", a.contest.id))
	}
}

var errNoProxy = errors.New("llm_failover: no reverse_proxy with `transport llm_failover` handled the request; use llm_proxy, or give both directives the same matcher")

// conclude ends the handler as the winner ended: net/http aborts a response only for a panic on its own goroutine.
func (a *attempt) conclude() error {
	if a.panicked != nil {
		panic(a.panicked)
	}
	return a.err
}

// Package observe sends an attempt that admission has granted, and tells
// admission what upstream saw of it. Live requests and probes both come this way.
package observe

import (
	"context"
	"net/http/httptrace"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// Send is client.Send for the attempt's model. The caller reports the first token and the end.
func Send(ctx context.Context, client *upstream.Client, attempt *admission.Attempt, call upstream.Call) (*upstream.Answer, *upstream.Failure) {
	if call.Trace == nil {
		call.Trace = new(upstream.Trace)
	}
	call.Model, call.Pattern, call.Progress = attempt.Model(), attempt.Pattern(), attempt.Progress()
	call.NoBackup = client.Replicas != nil && !attempt.MayRunTwice()
	// The answer outlives this call, so the context ends with its parent.
	ctx, cancel := context.WithCancelCause(ctx)
	attempt.OnAbandon(func() { cancel(upstream.ErrStalled) })
	trace := call.Trace
	answer, failure := client.Send(watchConnection(ctx, attempt, trace), call)
	if !trace.Responded.IsZero() {
		attempt.Allow(admission.Allowance(trace.Requests), admission.Allowance(trace.Tokens), trace.Responded)
	}
	return answer, failure
}

// watchConnection reports a connection as soon as it is had, since that moves the time of a backup.
func watchConnection(ctx context.Context, attempt *admission.Attempt, trace *upstream.Trace) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		// Admission excuses the time that a connection takes, which must not hide an injected delay.
		attempt.Connected(info.Reused, time.Now().Add(-trace.HeldBack))
	}})
}

package telemetry

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"
)

const instrumentation = "github.com/caddyllmfailover/caddy-llm-failover"

// spanCauses words an Attempt's Kind as the reason for which it began.
var spanCauses = map[string]string{"first": "first", "retry": "failure", "hedge": "backup", "resume": "continuation"}

// StartSpan begins an attempt's span, and puts its traceparent in the header for the target.
// It is nil, and has cost nothing, unless Caddy's tracing records the request.
func StartSpan(ctx context.Context, header http.Header, now time.Time) trace.Span {
	parent := trace.SpanFromContext(ctx)
	if !parent.IsRecording() {
		return nil
	}
	ctx, span := parent.TracerProvider().Tracer(instrumentation).Start(ctx, "attempt", trace.WithSpanKind(trace.SpanKindClient), trace.WithTimestamp(now))
	propagation.TraceContext{}.Inject(ctx, propagation.HeaderCarrier(header))
	return span
}

// EndSpan describes a finished attempt by OpenTelemetry's GenAI conventions. model must not be a caller's own text.
func (r *Request) EndSpan(span trace.Span, a *Attempt, model string) {
	operation := r.operation()
	span.SetName(operation + " " + model)
	span.SetAttributes(
		attribute.String("gen_ai.operation.name", operation),
		attribute.String("gen_ai.provider.name", a.genAIProvider()),
		attribute.String("gen_ai.request.model", model),
		attribute.Bool("gen_ai.request.stream", r.Stream),
		attribute.Int("gen_ai.usage.input_tokens", a.InputTokens),
		attribute.Int("gen_ai.usage.output_tokens", a.OutputTokens),
		attribute.Int("gen_ai.usage.cache_read.input_tokens", a.CacheReadTokens),
		attribute.Int("gen_ai.usage.cache_creation.input_tokens", a.CacheWriteTokens),
		attribute.Bool("llm_failover.usage.estimated", a.Estimated),
		attribute.String("llm_failover.request_id", r.ID),
		attribute.String("llm_failover.class", r.Class),
		attribute.String("llm_failover.target", a.Target),
		attribute.String("llm_failover.cause", spanCauses[a.Kind]),
		attribute.String("llm_failover.result", string(a.Result)),
		attribute.Bool("llm_failover.relayed", a.Relayed),
	)
	if r.Stream && a.FirstToken > 0 {
		span.SetAttributes(attribute.Float64("gen_ai.response.time_to_first_chunk", (a.FirstToken - a.Started).seconds()))
	}
	if a.Replica != "" {
		span.SetAttributes(attribute.String("llm_failover.replica", a.Replica))
	}
	if a.Status != 0 {
		span.SetAttributes(attribute.Int("http.response.status_code", a.Status))
	}
	if a.Cause != "" {
		span.SetAttributes(attribute.String("error.type", a.Cause))
		span.SetStatus(codes.Error, a.Cause)
	}
	span.End(trace.WithTimestamp(r.Received.Add(a.Ended.Duration())))
}

// LinkJob names the span of a job's run, and links it to the request whose header the job has kept.
func LinkJob(ctx context.Context, kept http.Header) {
	span := trace.SpanFromContext(ctx)
	span.SetName("job")
	if origin := trace.LinkFromContext(propagation.TraceContext{}.Extract(context.Background(), propagation.HeaderCarrier(kept))); origin.SpanContext.IsValid() {
		span.AddLink(origin)
	}
}

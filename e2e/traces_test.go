//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// receiver is OTLP's own gRPC service.
type receiver struct {
	collector.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []*otlp.Span
}

func (r *receiver) Export(_ context.Context, batch *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, resource := range batch.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			r.spans = append(r.spans, scope.GetSpans()...)
		}
	}
	return new(collector.ExportTraceServiceResponse), nil
}

// await returns a span that fits.
func (r *receiver) await(t *testing.T, host *instance, what string, fits func(*otlp.Span) bool) (found *otlp.Span) {
	t.Helper()
	host.until(t, "the span of "+what, func(context.Context) bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		if at := slices.IndexFunc(r.spans, fits); at >= 0 {
			found = r.spans[at]
		}
		return found != nil
	})
	return found
}

func attribute(span *otlp.Span, key string) string {
	for _, pair := range span.GetAttributes() {
		if value := pair.GetValue(); pair.GetKey() == key && value.GetStringValue() != "" {
			return value.GetStringValue()
		} else if pair.GetKey() == key {
			return fmt.Sprint(float64(value.GetIntValue()) + value.GetDoubleValue())
		}
	}
	return ""
}

const tracedCaddyfile = `{
	admin 127.0.0.1:%s
	persist_config off
	llm_failover {
		probe {
			when never
		}
		target first %s {
			provider llamacpp
			model tiny
		}
		target second %s {
			provider llamacpp
			api_key provider-secret
			model tiny
			tier 1
		}
		class default {
			ttft p95 2s
			degrade {
				async 1h
			}
		}
	}
}

http://:%s {
	bind 127.0.0.1
	tracing
	llm_proxy
}
`

func TestEachAttemptHasASpan(t *testing.T) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	spans, server := new(receiver), grpc.NewServer()
	collector.RegisterTraceServiceServer(server, spans)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	var parents sync.Map
	first := startRegion(t, "", sim.Fault{})
	second, err := sim.Start(sim.Options{Continues: true, Observe: func(a sim.Arrival) { parents.Store(a.Header.Get("Traceparent"), nil) }})
	must(t, err)
	t.Cleanup(second.Close)
	admin, port := freePort(t), freePort(t)
	env := []string{"OTEL_EXPORTER_OTLP_PROTOCOL=grpc", "OTEL_EXPORTER_OTLP_ENDPOINT=http://" + listener.Addr().String(), "OTEL_BSP_SCHEDULE_DELAY=20"}
	config := writeTemp(t, "Caddyfile", fmt.Sprintf(tracedCaddyfile, admin, first.URL(), second.URL(), port))
	host := &instance{start(t, env, caddy, "run", "--config", config), forgetfulClient(), "http://127.0.0.1:" + port, "http://127.0.0.1:" + admin}
	host.untilServing(t, host.origin+"/v1/models")

	for cause, fault := range map[string]sim.Fault{
		"failure": {Kind: sim.Status, Status: http.StatusInternalServerError}, "backup": {Kind: sim.Late, Delay: time.Hour}, "continuation": {Kind: sim.CutReset, AfterTokens: 5},
	} {
		must(t, first.SetFault(fault))
		must(t, host.recite(recitalTokens))
		rescue := spans.await(t, host, cause, func(s *otlp.Span) bool { return attribute(s, "llm_failover.cause") == cause })
		begun := spans.await(t, host, "the first attempt", func(s *otlp.Span) bool {
			return slices.Equal(s.GetParentSpanId(), rescue.GetParentSpanId()) && attribute(s, "llm_failover.cause") == "first"
		})
		spans.await(t, host, "the request", func(s *otlp.Span) bool { return slices.Equal(s.GetSpanId(), rescue.GetParentSpanId()) })
		if failed := begun.GetStatus().GetCode() == otlp.Status_STATUS_CODE_ERROR; failed != (cause != "backup") || attribute(begun, "llm_failover.target") != "first" {
			t.Errorf("%s: the first attempt is %v", cause, begun)
		}
		if rescue.GetName() != "chat tiny" || attribute(rescue, "llm_failover.target") != "second" || attribute(rescue, "llm_failover.result") != "completed" ||
			attribute(rescue, "gen_ai.response.time_to_first_chunk") == "" || attribute(rescue, "gen_ai.usage.output_tokens") == "0" {
			t.Errorf("%s: the second attempt is %v", cause, rescue)
		}
		if _, sent := parents.Load(fmt.Sprintf("00-%x-%x-01", rescue.GetTraceId(), rescue.GetSpanId())); !sent {
			t.Errorf("%s: the target did not get the attempt's own traceparent", cause)
		}
	}

	host.drain(t, http.MethodPost, "first", "second")
	host.chat(model, "respond-async").want(t, http.StatusAccepted, "")
	host.drain(t, http.MethodDelete, "second")
	accepted := spans.await(t, host, "the 202", func(s *otlp.Span) bool { return attribute(s, "http.response.status_code") == "202" })
	job := spans.await(t, host, "the job", func(s *otlp.Span) bool { return len(s.GetLinks()) > 0 })
	spans.await(t, host, "the job's attempt", func(s *otlp.Span) bool { return slices.Equal(s.GetParentSpanId(), job.GetSpanId()) })
	if job.GetName() != "job" || !slices.Equal(job.GetLinks()[0].GetSpanId(), accepted.GetSpanId()) || len(job.GetParentSpanId()) > 0 {
		t.Errorf("the job is %v, want a root that links to %x", job, accepted.GetSpanId())
	}

	spans.mu.Lock()
	defer spans.mu.Unlock()
	if all := fmt.Sprint(spans.spans); strings.Contains(all, prompt) || strings.Contains(all, "provider-secret") || strings.Contains(all, "alpha") {
		t.Errorf("a span holds a prompt, an answer or a key: %s", all)
	}
}

package telemetry

import (
	"maps"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"go.uber.org/zap/zaptest/observer"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestLogAndEventCarryTheSameData(t *testing.T) {
	for _, c := range []struct {
		decision admission.Decision
		level    zapcore.Level
		want     map[string]any
	}{
		{
			admission.Decision{
				Kind: "excluded", Target: "a", Model: "m", Class: "c", Gate: admission.GateTail, Reason: "late",
				Objective: "ttft p95 800ms", Threshold: 800 * time.Millisecond, Measured: 1234500 * time.Microsecond,
			},
			zapcore.WarnLevel,
			map[string]any{"target": "a", "model": "m", "class": "c", "gate": "tail", "reason": "late", "objective": "ttft p95 800ms", "threshold_ms": 800.0, "measured_ms": 1234.5},
		},
		{
			admission.Decision{Kind: "shifted", Target: "b", From: "a", Reason: "moved", Predicted: time.Second},
			zapcore.InfoLevel,
			map[string]any{"target": "b", "from": "a", "reason": "moved", "predicted_ms": 1000.0},
		},
		{admission.Decision{Kind: KindDegraded, Class: "c", Reason: "full"}, zapcore.WarnLevel, map[string]any{"class": "c", "reason": "full"}},
	} {
		core, logs := observer.New(zapcore.InfoLevel)
		LogDecision(zap.New(core), c.decision)
		if got := logs.All()[0]; got.Level != c.level || got.Message != c.decision.Kind || !maps.Equal(got.ContextMap(), c.want) {
			t.Errorf("logged %v %s %v, want %v", got.Level, got.Message, got.ContextMap(), c.want)
		}
		c.want["kind"] = c.decision.Kind
		if got := EventData(c.decision); !maps.Equal(got, c.want) {
			t.Errorf("event %v, want %v", got, c.want)
		}
	}
}

package telemetry

import (
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
)

// The kinds of decision that are made outside admission.
const (
	// KindDegraded and KindRestored concern a class and a model pattern, and have no target.
	KindDegraded = "degraded"
	KindRestored = "restored"
	// KindFaultInjected and KindFaultCleared record an operator's rehearsal.
	KindFaultInjected = "fault_injected"
	KindFaultCleared  = "fault_cleared"
	// KindReplicaAside and KindReplicaBack concern one replica of a target, which their reason names.
	KindReplicaAside = "replica_aside"
	KindReplicaBack  = "replica_back"
)

// DecisionLevel is the attention that a change of state needs.
func DecisionLevel(decision admission.Decision) zapcore.Level {
	switch decision.Kind {
	case "held":
		return zapcore.ErrorLevel // it will not mend without an operator
	case string(admission.Excluded), "cooldown", "drained", KindDegraded, KindFaultInjected, KindReplicaAside, spend.KindLow, spend.KindSpent:
		return zapcore.WarnLevel
	}
	return zapcore.InfoLevel
}

// LogDecision writes a change of state, with its kind as the message.
func LogDecision(log *zap.Logger, decision admission.Decision) {
	log.Log(DecisionLevel(decision), decision.Kind, decisionFields(decision)...)
}

// EventData gives the kind and the fields of the log record, as Caddy's events app takes them.
func EventData(decision admission.Decision) map[string]any {
	data := zapcore.NewMapObjectEncoder()
	data.AddString("kind", decision.Kind)
	for _, field := range decisionFields(decision) {
		field.AddTo(data)
	}
	return data.Fields
}

// decisionFields leaves out what is not set. The names are those of the admin API.
func decisionFields(d admission.Decision) (fields []zap.Field) {
	addText := func(name, text string) {
		if text != "" {
			fields = append(fields, zap.String(name, text))
		}
	}
	addTime := func(name string, value time.Duration) {
		if value != 0 {
			fields = append(fields, zap.Float64(name, float64(InMillis(value))))
		}
	}
	addText("target", d.Target)
	addText("reason", d.Reason)
	addText("model", d.Model)
	addText("class", d.Class)
	addText("gate", string(d.Gate))
	addText("from", d.From)
	addText("objective", d.Objective)
	addTime("threshold_ms", d.Threshold)
	addTime("predicted_ms", d.Predicted)
	addTime("measured_ms", d.Measured)
	return fields
}

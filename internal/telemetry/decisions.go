package telemetry

import (
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// LogDecision writes a change of state, at the level of attention that it needs.
func LogDecision(log *zap.Logger, decision admission.Decision) {
	level := zapcore.InfoLevel
	switch decision.Kind {
	case "held":
		level = zapcore.ErrorLevel // it will not mend without an operator
	case string(admission.Excluded), "cooldown":
		level = zapcore.WarnLevel
	}
	fields := []zap.Field{zap.String("target", decision.Target), zap.String("reason", decision.Reason)}
	for _, optional := range [][2]string{{"model", decision.Model}, {"class", decision.Class}, {"gate", string(decision.Gate)}} {
		if optional[1] != "" {
			fields = append(fields, zap.String(optional[0], optional[1]))
		}
	}
	log.Log(level, decision.Kind, fields...)
}

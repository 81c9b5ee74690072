package telemetry

import (
	"strings"

	"go.uber.org/zap/zapcore"
)

// MarshalLogObject writes the request's fields of an access log entry.
func (r *Request) MarshalLogObject(entry zapcore.ObjectEncoder) error {
	for _, field := range [...][2]string{
		{"request_id", r.ID}, {"api", r.API}, {"model", r.Model}, {"class", r.Class}, {"tenant", r.Tenant},
		{"target", r.Target}, {"outcome", string(r.Outcome)}, {"code", r.Code}, {"degraded", strings.Join(r.Degraded, ", ")},
	} {
		if field[1] != "" {
			entry.AddString(field[0], field[1])
		}
	}
	if r.Held != nil {
		entry.AddString("held_to", strings.Join(r.Held.Targets, ", "))
		entry.AddString("held_by", r.Held.By)
	}
	entry.AddInt("attempts", len(r.Attempts))
	if r.FirstToken > 0 {
		entry.AddFloat64("ttft_ms", float64(r.FirstToken))
	}
	var input, output int
	for _, attempt := range r.Attempts {
		if attempt.Relayed {
			input, output = input+attempt.InputTokens, output+attempt.OutputTokens
		}
	}
	if input+output > 0 {
		entry.AddInt("input_tokens", input)
		entry.AddInt("output_tokens", output)
	}
	if r.Cost > 0 {
		entry.AddString("cost", r.Cost.String())
	}
	return nil
}

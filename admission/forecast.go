package admission

import (
	"fmt"
	"math"
	"time"
)

// marginStep is how often the margin for a wrong forecast fades a little.
const marginStep = 10 * time.Second

// forecast is the tail that admitted a fallback, to be checked against what follows.
type forecast struct {
	pending   bool
	predicted time.Duration
	// seen counts the samples since, and shortfall is by how much forecasts have been too low.
	seen      int
	shortfall time.Duration
	checkedAt time.Time
}

// margin fades, or one bad shift would refuse a target for good: it is not checked again while refused.
func (f *forecast) margin(now time.Time) time.Duration {
	const halfLife = 10 * time.Minute
	if f.shortfall == 0 {
		return 0
	}
	return scale(f.shortfall, math.Exp2(-now.Sub(f.checkedAt).Truncate(marginStep).Seconds()/halfLife.Seconds()))
}

// startCarrying notes the forecast on which a fallback takes on a class.
func (s seat) startCarrying(now time.Time) {
	if !s.carrying(now) {
		s.makeForecast(now)
	}
	s.lane().carriedAt = now
}

// makeForecast notes the tail that a fallback is expected to show.
func (s seat) makeForecast(now time.Time) {
	if objective := s.class.headline(); objective != nil && s.rank > 0 {
		e, proven := s.estimate(objective, now)
		f := &s.lane().forecast
		f.pending, f.predicted, f.seen = proven, e.tail, 0
	}
}

// checkForecast compares the real tail with the forecast, once there is enough of it.
func (s seat) checkForecast(metric Metric, now time.Time) {
	objective := s.class.headline()
	if objective == nil || objective.Metric != metric || s.reduced {
		return
	}
	f, window := &s.lane().forecast, &s.lane().windows[metric.index()]
	if f.seen++; !f.pending || f.seen < ampleSamples || window.samples() < minSamples {
		return
	}
	s.deployment.revision++
	measured := window.estimate(objective.Percentile).tail
	f.pending, f.shortfall, f.checkedAt = false, max(measured-f.predicted, f.margin(now)/2), now
	s.decide(Decision{
		Kind: "checked", Predicted: f.predicted, Measured: measured, Threshold: s.class.limit(objective), Objective: objective.String(),
		Reason: fmt.Sprintf("%s was predicted at %s and measures %s", objective.name(), round(f.predicted), round(measured)),
	}, now)
}

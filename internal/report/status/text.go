package status

import "fmt"

// String gives the objective as it is configured, such as "ttft p95 800ms".
func (o Objective) String() string {
	if o.Learning {
		return fmt.Sprintf("%s %s auto (still learning)", o.Metric, o.Percentile)
	}
	if o.Auto {
		return fmt.Sprintf("%s %s auto (%s)", o.Metric, o.Percentile, o.Limit.Duration())
	}
	return fmt.Sprintf("%s %s %s", o.Metric, o.Percentile, o.Limit.Duration())
}

// String says what the fault does, such as "50% of attempts get a 503".
func (f Fault) String() string {
	effect := "get a " + f.Kind
	switch f.Kind {
	case "delay":
		effect = "are delayed by " + f.Delay.Duration().String()
	case "reset":
		effect = "are reset"
	case "stall":
		effect = "stall"
	}
	return fmt.Sprintf("%.3g%% of attempts %s", 100*f.Share, effect)
}

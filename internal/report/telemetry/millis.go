package telemetry

import (
	"math"
	"time"
)

// Millis is a time in milliseconds.
type Millis float64

// InMillis keeps a duration to the microsecond.
func InMillis(d time.Duration) Millis { return Millis(d.Microseconds()) / 1000 }

// Duration undoes InMillis.
func (m Millis) Duration() time.Duration {
	return time.Duration(math.Round(float64(m)*1000)) * time.Microsecond
}

func (m Millis) seconds() float64 { return float64(m) / 1000 }

// Package suggest turns measured tails into an objective that an operator can write down.
package suggest

import "time"

// roundLimits are one decade of the limits that are suggested, from 10ms.
var roundLimits = []time.Duration{10, 12, 15, 20, 25, 30, 40, 50, 60, 80}

// Limit is the lowest round limit that outlasts an outage. It lets the first choice take its usual
// time, and then a backup its own. A backup is never taken to be the quicker of the two: an idle
// target is known only from probes, which are small.
func Limit(first, backup time.Duration) time.Duration {
	const least, most = 100 * time.Millisecond, 24 * time.Hour
	needed := min(max(first+max(first, backup), least), most)
	for unit := time.Millisecond; ; unit *= 10 {
		for _, round := range roundLimits {
			if round*unit >= needed {
				return round * unit
			}
		}
	}
}

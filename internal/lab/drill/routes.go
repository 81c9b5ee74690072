package drill

import "time"

const (
	recentSpan  = time.Second
	recentLeast = 8
)

// routeWatch infers the proxy's first choice from where first attempts go. It
// looks at the recent ones: those of the last second, and at least eight.
type routeWatch struct {
	recent []firstAttempt
	counts map[string]int // of recent, by region

	choice  string
	changes int

	// Being home is judged apart from choice, which stays put when traffic
	// leaves for two regions in equal parts.
	home      bool
	homeSince time.Duration
	latest    time.Duration
}

type firstAttempt struct {
	at     time.Duration
	region string
}

func newRouteWatch() *routeWatch {
	return &routeWatch{counts: map[string]int{}, choice: LocalRegion, home: true}
}

// add takes first attempts in order of time.
func (w *routeWatch) add(at time.Duration, region string) {
	w.latest = at
	w.recent = append(w.recent, firstAttempt{at, region})
	w.counts[region]++
	for len(w.recent) > recentLeast && w.recent[0].at <= at-recentSpan {
		w.counts[w.recent[0].region]--
		w.recent = w.recent[1:]
	}

	if len(w.recent) >= recentLeast {
		for candidate := range w.counts {
			if candidate != w.choice && w.leads(candidate) {
				w.choice = candidate
				w.changes++
			}
		}
	}
	home := w.leads(LocalRegion)
	if home && !w.home {
		w.homeSince = at
	}
	w.home = home
}

// leads reports whether a region took two thirds of the recent first attempts.
func (w *routeWatch) leads(region string) bool { return 3*w.counts[region] >= 2*len(w.recent) }

// homeAfter returns how long after the incident's end traffic came home to
// stay, and how long it has been seen to stay. It is zero if traffic never
// left, and not ok while it is away or nothing has been sent since the end.
func (w *routeWatch) homeAfter(end time.Duration) (after, stayed time.Duration, ok bool) {
	if !w.home || w.latest < end {
		return 0, 0, false
	}
	since := max(w.homeSince, end)
	return since - end, w.latest - since, true
}

package cli

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// condition is a state that the demo can put a region in.
type condition struct {
	// Name is on its button, and Effect completes a sentence about the region.
	Name   string `json:"name"`
	Effect string `json:"effect"`
	fault  sim.Fault
}

var (
	healthy    = condition{"healthy", "works", sim.Fault{}}
	stalled    = condition{"stall", "answers 200 OK, but sends no tokens", sim.Fault{Kind: sim.Stall}}
	conditions = []condition{
		healthy, stalled,
		{"slow", "is a second late", sim.Fault{Kind: sim.Late, Delay: time.Second}},
		{"503", "answers 503", sim.Fault{Kind: sim.Status, Status: http.StatusServiceUnavailable}},
		{"429", "answers 429, and asks for a pause", sim.Fault{Kind: sim.Status, Status: http.StatusTooManyRequests, RetryAfter: "5"}},
		{"offline", "refuses connections", sim.Fault{Kind: sim.Refuse}},
	}
)

type demoPhase struct {
	name, story string
	length      time.Duration
	local       condition
}

var demoPhases = []demoPhase{
	{"calm", "All three regions are healthy.", 5 * time.Second, healthy},
	{"outage", drill.LocalRegion + " stalls: it still answers 200 OK, but sends no tokens.", 10 * time.Second, stalled},
	{"recovery", drill.LocalRegion + " works again. Traffic returns once it has proved itself.", 15 * time.Second, healthy},
}

// demoPhaseAt repeats the phases for ever.
func demoPhaseAt(elapsed time.Duration) demoPhase {
	for i := 0; ; i++ {
		phase := demoPhases[i%len(demoPhases)]
		if elapsed < phase.length {
			return phase
		}
		elapsed -= phase.length
	}
}

// board sets the regions' conditions: by the script, until a button is pressed.
type board struct {
	mu sync.Mutex
	// regions starts with the local one.
	regions []boardRegion
	paused  bool
	// began is when the script last started, or zero if it is about to.
	began time.Time
	// skipped is the part of its first cycle that the script leaves out.
	skipped time.Duration
}

type boardRegion struct {
	*sim.Region
	condition condition
}

func (r *boardRegion) set(c condition) error {
	if err := r.SetFault(c.fault); err != nil {
		return err
	}
	r.condition = c
	return nil
}

// advance plays the script up to now. While that is paused, the phase tells what the buttons have set.
func (b *board) advance(now time.Time) (demoPhase, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.paused {
		var effects []string
		for _, r := range b.regions {
			effects = append(effects, r.Name()+" "+r.condition.Effect)
		}
		return demoPhase{name: "manual", story: "The script is paused: " + strings.Join(effects, "; ") + "."}, nil
	}
	if b.began.IsZero() {
		b.began = now
	}
	phase := demoPhaseAt(b.skipped + now.Sub(b.began))
	return phase, b.regions[0].set(phase.local)
}

// press puts a region in a condition, and pauses the script.
func (b *board) press(region, name string) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := slices.IndexFunc(b.regions, func(r boardRegion) bool { return r.Name() == region })
	c := slices.IndexFunc(conditions, func(c condition) bool { return c.Name == name })
	if r < 0 || c < 0 {
		return fmt.Errorf("the demo has no button %q for a region %q", name, region)
	}
	b.paused = true
	return b.regions[r].set(conditions[c])
}

// resume mends every region, and starts the script at its recovery, so that the next outage finds them back.
func (b *board) resume() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range b.regions {
		if err := b.regions[i].set(healthy); err != nil {
			return err
		}
	}
	b.paused, b.began, b.skipped = false, time.Time{}, demoPhases[0].length+demoPhases[1].length
	return nil
}

// boardView is what the page needs to draw the buttons.
type boardView struct {
	Paused     bool         `json:"paused"`
	Conditions []condition  `json:"conditions"`
	Regions    []regionView `json:"regions"`
}

type regionView struct {
	Name      string `json:"name"`
	Condition string `json:"condition"`
}

func (b *board) view() boardView {
	b.mu.Lock()
	defer b.mu.Unlock()
	view := boardView{Paused: b.paused, Conditions: conditions}
	for _, r := range b.regions {
		view.Regions = append(view.Regions, regionView{r.Name(), r.condition.Name})
	}
	return view
}

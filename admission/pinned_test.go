package admission_test

import (
	"flag"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

var pin = flag.Bool("pin", false, "write the results of the incidents played to "+pinnedFile)

const pinnedFile = "testdata/pinned.txt"

// measures are what is pinned of each run. Less is better, and a change below slack does not matter.
var measures = [...]struct {
	name  string
	slack float64
	of    func(played) float64
}{
	{"missed%", 0.25, func(p played) float64 { return percent(p.during.missed, p.during.calls) }},
	{"extra-attempts%", 1, func(p played) float64 { return percent(p.during.attempts-p.during.calls, p.during.calls) }},
	{"degraded%", 1, func(p played) float64 { return percent(p.during.degraded, p.during.calls) }},
	{"needlessly-away%", 2, func(p played) float64 {
		if !p.healthy {
			return 0
		}
		return percent(p.during.calls-p.during.servedBy["local"], p.during.calls)
	}},
	{"side-undone%", 2, func(p played) float64 { return percent(p.side.sent-p.side.completed, p.side.sent) }},
	{"route-changes", 0.3, func(p played) float64 { return p.shifts }},
	{"exclusions", 0.3, func(p played) float64 { return p.exclusions }},
	{"return-s", 2, func(p played) float64 { return p.away.Seconds() }},
}

func percent(part, whole int) float64 { return 100 * float64(part) / float64(max(1, whole)) }

// summary holds each measure's mean and standard deviation over some seeds.
type summary struct {
	seeds           int
	mean, deviation [len(measures)]float64
}

func summarize(runs []played) summary {
	s, n := summary{seeds: len(runs)}, float64(len(runs))
	for m, measure := range measures {
		var sum, squares float64
		for _, run := range runs {
			value := measure.of(run)
			sum, squares = sum+value, squares+value*value
		}
		s.mean[m], s.deviation[m] = sum/n, math.Sqrt(max(0, squares-sum*sum/n)/max(1, n-1))
	}
	return s
}

// worseThan lists the measures that exceed the pinned ones by their slack and so many standard errors.
// The error is the pinned one: a change must not excuse itself by its own scatter.
func (s summary) worseThan(pinned summary, errors float64) (worse []string) {
	for m, measure := range measures {
		noise := pinned.deviation[m] * math.Sqrt(1/float64(s.seeds)+1/float64(pinned.seeds))
		if s.mean[m] > pinned.mean[m]+measure.slack+errors*noise {
			worse = append(worse, fmt.Sprintf("%s is %.2f, was %.2f (±%.2f)", measure.name, s.mean[m], pinned.mean[m], noise))
		}
	}
	return worse
}

func (s summary) String() string {
	line := fmt.Sprintf("%5d", s.seeds)
	for m, measure := range measures {
		line += fmt.Sprintf(" %*s", max(13, len(measure.name)), fmt.Sprintf("%.2f±%.2f", s.mean[m], s.deviation[m]))
	}
	return line
}

func readPinned(t *testing.T) map[string]summary {
	t.Helper()
	content, err := os.ReadFile(pinnedFile)
	if err != nil {
		t.Fatal(err)
	}
	all := map[string]summary{}
	for line := range strings.Lines(string(content)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		var name string
		var s summary
		fields := []any{&name, &s.seeds}
		for m := range measures {
			fields = append(fields, &s.mean[m], &s.deviation[m])
		}
		if _, err := fmt.Sscan(strings.ReplaceAll(line, "±", " "), fields...); err != nil {
			t.Fatalf("%s: %q: %v", pinnedFile, line, err)
		}
		all[name] = s
	}
	return all
}

func writePinned(t *testing.T, cases []pinnedCase, all map[string]summary) {
	t.Helper()
	var text strings.Builder
	fmt.Fprintf(&text, "# Means ± standard deviations over the seeds. Written by: go test ./admission -run Pinned -pin\n%-60s seeds", "# incident/setting")
	for _, measure := range measures {
		fmt.Fprintf(&text, " %13s", measure.name)
	}
	for _, c := range cases {
		if s, ok := all[c.String()]; ok {
			fmt.Fprintf(&text, "\n%-60s %s", c, s)
		}
	}
	if err := os.WriteFile(pinnedFile, []byte(text.String()+"\n"), 0o644); err != nil {
		t.Fatal(err)
	}
}

type pinnedCase struct {
	incident
	setting
	// seeds is the number that is pinned. A first look plays a fifth of them.
	seeds int
}

func (c pinnedCase) String() string { return c.name + "/" + c.setting.String() }

// playUpTo adds runs until there are so many.
func (c pinnedCase) playUpTo(runs []played, count int) []played {
	for seed := len(runs); seed < count; seed++ {
		runs = append(runs, c.play(c.setting, uint64(seed)))
	}
	return runs
}

func pinnedCases() (cases []pinnedCase) {
	add := func(incidents []incident, s setting, seeds int) {
		for _, i := range incidents {
			cases = append(cases, pinnedCase{i, s, seeds})
		}
	}
	all := slices.Concat(drilledIncidents, otherFaults, loadIncidents)
	add(all, setting{rate: 40, objective: 800 * ms, answer: sec}, 20)
	add(all, setting{rate: 20, objective: 800 * ms, answer: sec, defaults: true, calm: 20 * sec, length: 30 * sec}, 15)
	add(all, setting{rate: 4, objective: 2 * sec, answer: 4 * sec, defaults: true, calm: 30 * sec, length: time.Minute}, 25)
	add(slices.Concat(drilledIncidents, otherFaults), setting{rate: 0.5, objective: 800 * ms, answer: sec, defaults: true, calm: time.Minute, length: 2 * time.Minute}, 40)
	add(drilledIncidents, setting{rate: 200, objective: 400 * ms, answer: sec}, 10)
	queued := slices.DeleteFunc(slices.Clone(all), func(i incident) bool {
		return !slices.Contains([]string{"small-fallback", "shared-fallback", "surge", "busy", "slowdown-near-capacity"}, i.name)
	})
	add(queued, setting{rate: 40, objective: 800 * ms, answer: sec, gauges: true}, 15)
	add(queued, setting{rate: 8, objective: 800 * ms, answer: sec, gauges: true, defaults: true, length: time.Minute}, 25)
	slices.SortStableFunc(cases, func(a, b pinnedCase) int { return strings.Compare(a.name, b.name) })
	return cases
}

// TestPinnedResults fails when an incident goes worse than it did, beyond noise. A
// case that looks doubtful on a few seeds is played on all of them, as each is with -full.
func TestPinnedResults(t *testing.T) {
	const doubtful, convincing = 1.5, 3.5
	// The runs keep little and allocate much, so collection would take a third of the time.
	usual := debug.SetGCPercent(800)
	t.Cleanup(func() { debug.SetGCPercent(usual) })

	var mu sync.Mutex
	cases, pinned := pinnedCases(), readPinned(t)
	if *pin {
		t.Cleanup(func() { writePinned(t, cases, pinned) })
	}
	for _, c := range cases {
		if quick() && !*pin && (c.rate != 40 || !slices.ContainsFunc(drilledIncidents, func(i incident) bool { return i.name == c.name })) {
			continue
		}
		was, known := pinned[c.String()]
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			if !known && !*pin {
				t.Fatal("it has no pinned result; run it with -pin")
			}
			runs := c.playUpTo(nil, c.seeds/5)
			if *pin || *full || summarize(runs).worseThan(was, doubtful) != nil {
				runs = c.playUpTo(runs, c.seeds)
			}
			got := summarize(runs)
			t.Logf("%-60s %s", c, got)
			if *pin {
				mu.Lock()
				defer mu.Unlock()
				pinned[c.String()] = got
			} else if worse := got.worseThan(was, convincing); worse != nil {
				t.Error(strings.Join(worse, "; "))
			}
		})
	}
}

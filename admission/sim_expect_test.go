package admission_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const forever = 100 * time.Hour

// warmWorld has served 20 requests a second for 15 seconds, and goes on doing so.
func warmWorld(class Class, servers ...*server) *world {
	w := newWorld(1, []Class{class}, servers...)
	w.load(20, forever)
	w.runFor(15 * sec)
	return w
}

// quietWorld has the same evidence, but its traffic has ended.
func quietWorld(class Class, servers ...*server) *world {
	w := newWorld(1, []Class{class}, servers...)
	w.load(20, 15*sec)
	w.runFor(18 * sec)
	return w
}

func (s *server) fail(f fault) { s.fault = func(*job) fault { return f } }

// failLive spares probes.
func (s *server) failLive(f fault) {
	s.fault = func(j *job) fault {
		if j.probe {
			return fault{}
		}
		return f
	}
}

func unprobed(servers ...*server) {
	for _, s := range servers {
		s.ProbeInterval = 0
	}
}

// next scores the calls of the coming span, and runs until they have ended.
func (w *world) next(span, limit time.Duration, filters ...func(*call) bool) *score {
	s := w.score(w.clock, w.clock+span, limit, filters...)
	w.runFor(span + 5*sec)
	return s
}

func unstreamed(c *call) { c.Stream = false }

// wantVerdict checks one gate's code, which is empty for a pass, and a part of its sentence.
func wantVerdict(t *testing.T, a Assessment, gate Gate, code, words string) {
	t.Helper()
	v := a.Verdicts[slices.IndexFunc(a.Verdicts, func(v Verdict) bool { return v.Gate == gate })]
	if v.Code != code || !strings.Contains(v.Reason, words) || code != "" && a.Admitted {
		t.Errorf("%s, %s gate: got %q, %q; want %q, with %q", a.Target, gate, v.Code, v.Reason, code, words)
	}
}

func wantPath(t *testing.T, c *call, path ...string) {
	t.Helper()
	if !slices.Equal(c.path(), path) {
		t.Errorf("tried %v at %v (shortage %q); want %v", c.path(), c.startedAt, c.shortage.Shortage, path)
	}
}

func wantShortage(t *testing.T, c *call, shortage Shortage) {
	t.Helper()
	if c.shortage.Shortage != shortage {
		t.Errorf("shortage is %q after %v; want %q", c.shortage.Shortage, c.path(), shortage)
	}
}

func wantBetween[T int | float64 | time.Duration](t *testing.T, what string, got, low, high T) {
	t.Helper()
	// Written so that NaN, the share of no calls, fails.
	if inside := got >= low && got <= high; !inside {
		t.Errorf("%s is %v; want %v to %v", what, got, low, high)
	}
}

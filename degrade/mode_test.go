package degrade_test

import (
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
)

var hysteresis = admission.Hysteresis{Enter: 3, Recover: 5, Dwell: 30 * time.Second}

type class struct {
	degrade.Mode
	h       admission.Hysteresis
	now     time.Time
	changes int
}

func newClass() *class { return &class{h: hysteresis, now: time.Unix(1700000000, 0)} }

// see plays one request a second: x fell short, and a dot was served.
func (c *class) see(requests string) *class {
	for _, request := range requests {
		c.wait(time.Second)
		if c.Observe(request == 'x', c.h, c.now) {
			c.changes++
		}
	}
	return c
}

func (c *class) wait(d time.Duration) *class {
	c.now = c.now.Add(d)
	return c
}

func (c *class) degraded() bool {
	_, degraded := c.Degraded(c.h, c.now)
	return degraded
}

// recovery serves requests until the class leaves, and returns how long that took.
func (c *class) recovery() time.Duration {
	began := c.now
	for c.degraded() {
		c.see(".")
	}
	return c.now.Sub(began)
}

func TestEntering(t *testing.T) {
	for requests, want := range map[string]bool{
		"x":                               false,
		"xx.xx":                           false,
		".xxx":                            true,
		strings.Repeat("x..", 10):         true,
		strings.Repeat("x.........", 100): false,
	} {
		if c := newClass().see(requests); c.degraded() != want || (c.changes == 1) != want {
			t.Errorf("%s: degraded is %v after %d changes", requests, c.degraded(), c.changes)
		}
	}
}

func TestStrayFailuresNeverEnter(t *testing.T) {
	eager := newClass()
	eager.h.Enter = 1
	if eager.see("x").degraded() || !eager.see("x").degraded() {
		t.Error("with enter 1, want the second failure to enter")
	}
	if newClass().see("xx").wait(time.Hour).see("x").degraded() {
		t.Error("failures an hour apart made a run")
	}
}

func TestLeavingNeedsBothDwellAndProof(t *testing.T) {
	c := newClass().see("xxx")
	entered := c.now
	c.see(strings.Repeat(".", 29) + "x")
	if c.degraded() {
		t.Error("a failure after the dwell was over kept the class degraded")
	}

	c = newClass().see("xxx" + strings.Repeat(".", 20) + "x")
	if since, _ := c.Degraded(c.h, c.now); !since.Equal(entered) {
		t.Errorf("degraded since %v, want %v", since, entered)
	}
	if got := c.recovery(); got != c.h.Dwell || c.changes != 2 {
		t.Errorf("left %v after the last shortage, with %d changes", got, c.changes)
	}

	c = newClass().see("xxx").wait(c.h.Dwell)
	if !c.see("....").degraded() || c.see(".").degraded() {
		t.Error("after the dwell, want the fifth served request to end it")
	}
}

func TestAQuietTimeEndsIt(t *testing.T) {
	c := newClass().see("xxx")
	if !c.wait(119*time.Second).degraded() || c.wait(time.Second).degraded() {
		t.Error("want it to end after four dwells without a request")
	}
	c.see("x")
	if c.degraded() || c.changes != 2 {
		t.Errorf("at the next request, degraded is %v after %d changes", c.degraded(), c.changes)
	}
}

func TestRelapsesLengthenTheDwell(t *testing.T) {
	c := newClass()
	for i, want := range []time.Duration{1, 2, 4, 8, 8} {
		if got := c.see("xxx").recovery(); got != want*c.h.Dwell {
			t.Errorf("relapse %d lasted %v, want %v", i, got, want*c.h.Dwell)
		}
	}
	if got := c.wait(10 * c.h.Dwell).see("xxx").recovery(); got != c.h.Dwell {
		t.Errorf("after a stable time it lasted %v", got)
	}
}

func TestOneOfManyCallersSeesTheChange(t *testing.T) {
	var (
		callers sync.WaitGroup
		changes atomic.Int32
	)
	c := newClass()
	for range 20 {
		callers.Go(func() {
			if c.Observe(true, c.h, c.now) && c.degraded() {
				changes.Add(1)
			}
		})
	}
	callers.Wait()
	if changes.Load() != 1 {
		t.Errorf("%d callers saw it", changes.Load())
	}
}

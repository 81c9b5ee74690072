package upstream

import (
	"math"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func TestInvalidFaultsAreRefused(t *testing.T) {
	soon := time.Now().Add(30 * time.Minute)
	for want, fault := range map[string]Fault{
		`"slow"; use delay`: {Kind: "slow", Share: 1, Until: soon},
		"share is 0;":       {Kind: FaultReset, Until: soon},
		"share is 50;":      {Kind: FaultReset, Share: 50, Until: soon},
		"share is NaN;":     {Kind: FaultReset, Share: math.NaN(), Until: soon},
		"needs a delay":     {Kind: FaultDelay, Share: 1, Until: soon},
		"takes no delay":    {Kind: FaultStall, Share: 1, Delay: time.Second, Until: soon},
		"end in the future": {Kind: FaultStall, Share: 1},
		"use at most 1h":    {Kind: FaultStall, Share: 1, Until: soon.Add(time.Hour)},
	} {
		var faults Faults
		if err := faults.Set("a", fault); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", fault, err, want)
		}
		equal(t, "faults kept", len(faults.byTarget), 0)
	}
}

func faulty(t *testing.T, fault Fault) (*Client, *atomic.Int32) {
	var received atomic.Int32
	client := serve(t, config.Endpoint{}, func(w http.ResponseWriter, r *http.Request) {
		received.Add(1)
		streams(events(delta("a"), finish, done))(w, r)
	})
	client.Faults, fault.Until = new(Faults), time.Now().Add(time.Hour)
	if err := client.Faults.Set("a", fault); err != nil {
		t.Fatal(err)
	}
	return client, &received
}

func TestInjectedFailuresLookRealAndSendNothing(t *testing.T) {
	for _, c := range []struct {
		kind   string
		stall  time.Duration
		cause  wire.Cause
		result admission.Result
	}{
		{FaultUnavailable, patience, wire.Overloaded, admission.Failed},
		{FaultReset, patience, wire.Unreachable, admission.Failed},
		{FaultStall, time.Millisecond, wire.TimedOut, admission.TimedOut},
	} {
		t.Run(c.kind, func(t *testing.T) {
			client, received := faulty(t, Fault{Kind: c.kind, Share: 1})
			call := callOf(t, wire.Chat, chatBody)
			call.StallTimeout = c.stall
			failure := mustFail(t, client, call)
			equal(t, "the cause", failure.Cause, c.cause)
			equal(t, "the result", failure.Outcome().Result, c.result)
			equal(t, "requests received", received.Load(), 0)

			client.Faults.Clear("a")
			equal(t, "the text afterwards", textOf(drain(t, mustSend(t, client, callOf(t, wire.Chat, chatBody)))), "a")
		})
	}
}

func TestFaultHitsItsShare(t *testing.T) {
	client, received := faulty(t, Fault{Kind: FaultUnavailable, Share: 0.8})
	for range 1000 {
		if answer, _ := client.Send(t.Context(), callOf(t, wire.Chat, chatBody)); answer != nil {
			drain(t, answer)
		}
	}
	// The margin is eight standard deviations.
	if got := received.Load(); got < 100 || got > 300 {
		t.Errorf("%d of 1000 attempts got through, want about 200", got)
	}
}

func TestDelayedAttemptIsThenSent(t *testing.T) {
	const delay = 20 * time.Millisecond
	client, _ := faulty(t, Fault{Kind: FaultDelay, Share: 1, Delay: delay})
	call, before := callOf(t, wire.Chat, chatBody), time.Now()
	call.Trace = new(Trace)
	equal(t, "the text", textOf(drain(t, mustSend(t, client, call))), "a")
	equal(t, "delayed", call.Trace.Connected.Sub(before) >= delay, true)
}

func TestHoldingBackEndsWithTheFault(t *testing.T) {
	for name, c := range map[string]struct {
		fault Fault
		lift  func(*Faults)
		want  time.Duration
	}{
		"stall expires": {Fault{Kind: FaultStall}, func(*Faults) {}, time.Hour},
		"stall cleared": {Fault{Kind: FaultStall}, func(fs *Faults) { fs.Clear("a") }, time.Minute},
		"stall replaced": {Fault{Kind: FaultStall}, func(fs *Faults) {
			_ = fs.Set("a", Fault{Kind: FaultReset, Share: 1, Until: time.Now().Add(time.Second)})
		}, time.Minute},
		"delay":         {Fault{Kind: FaultDelay, Delay: 2 * time.Minute}, func(fs *Faults) { fs.Clear("b") }, 2 * time.Minute},
		"delay expires": {Fault{Kind: FaultDelay, Delay: 2 * time.Hour}, func(*Faults) {}, time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var faults Faults
				start := time.Now()
				c.fault.Share, c.fault.Until = 1, start.Add(time.Hour)
				equal(t, "Set's error", faults.Set("a", c.fault), nil)
				time.AfterFunc(time.Minute, func() { c.lift(&faults) })
				found, _ := faults.find("a", start)
				equal(t, "the error", found.holdBack(t.Context()), nil)
				equal(t, "the wait", time.Since(start), c.want)
				_, active := faults.Active("a", start.Add(time.Hour))
				equal(t, "active after an hour", active, false)
			})
		})
	}
}

package jobs

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/boltstore"
)

// setting is what one configuration gives a Service. Its Runner always sees room.
type setting struct {
	workers int
	run     func(context.Context) Result
	runs    atomic.Int32
}

func (*setting) HasRoom(Terms) bool { return true }

func (*setting) Obstacle(Terms) string { return "" }

func (*setting) OpenAccount() *memory.Account { return nil }

func (s *setting) Run(ctx context.Context, _ Submission) Result {
	s.runs.Add(1)
	return s.run(ctx)
}

// lasting answers with a text after some time.
func lasting(d time.Duration, workers int, text string) *setting {
	return &setting{workers: workers, run: func(ctx context.Context) Result {
		if !sleep(ctx, d) {
			return Result{Verdict: Retry}
		}
		return Result{Status: 200, Body: fmt.Appendf(nil, "%q", text)}
	}}
}

// withSettings runs a Service under whichever setting is current. With none, no configuration is in force.
func withSettings(t *testing.T, test func(r *rig, current *atomic.Pointer[setting])) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, Store: boltstore.New(filepath.Join(t.TempDir(), "db"))}
		r.service = New(r, zap.NewNop())
		defer r.Close()
		defer r.service.Close()
		var current atomic.Pointer[setting]
		r.service.Start(func() (Runner, Limits, bool) {
			if s := current.Load(); s != nil {
				return s, Limits{Keep: limits.Keep, Workers: s.workers}, true
			}
			return nil, Limits{}, false
		})
		test(r, &current)
	})
}

func TestFindingNoRoomCostsNoTryAndBacksOff(t *testing.T) {
	withSettings(t, func(r *rig, current *atomic.Pointer[setting]) {
		crowded := &setting{workers: 1, run: func(context.Context) Result { return Result{Verdict: NoRoom} }}
		current.Store(crowded)
		id := r.submit("m", 0)
		const shortage = 15 * time.Minute
		time.Sleep(shortage)
		r.want(r.state(id), "queued 0")
		if runs := int(crowded.runs.Load()); runs <= maxTries || runs > int(shortage/longestRest)/2 {
			r.Errorf("the job was offered %d times, want more than its %d tries, and at most once in 10 s", runs, maxTries)
		}
		current.Store(lasting(0, 1, "done"))
		time.Sleep(time.Minute)
		r.want(r.state(id), `completed 1 200 "done"`)
	})
}

func TestAnOutageUsesFewTriesHoweverLongItLasts(t *testing.T) {
	withSettings(t, func(r *rig, current *atomic.Pointer[setting]) {
		closed := &setting{workers: 1, run: func(context.Context) Result { return Result{Verdict: TurnedAway, Status: http.StatusTooManyRequests} }}
		current.Store(closed)
		id := r.submit("m", 0)
		const outage = 3 * time.Hour
		time.Sleep(outage)
		if runs := int(closed.runs.Load()); runs <= maxTries || runs > triesToLongestBackoff+int(outage/(longestBackoff/2)) {
			r.Errorf("the job was sent %d times, want more than its %d tries, and at most once a minute", runs, maxTries)
		}
		current.Store(lasting(0, 1, "done"))
		time.Sleep(longestBackoff + time.Second)
		r.want(r.state(id), `completed 8 200 "done"`)
	})
}

func TestWorkersBoundTheJobsThatRunAndFollowTheConfiguration(t *testing.T) {
	withSettings(t, func(r *rig, current *atomic.Pointer[setting]) {
		two, five, one := lasting(time.Minute, 2, ""), lasting(2*time.Minute, 5, ""), lasting(time.Minute, 1, "")
		current.Store(two)
		for i := range 8 {
			r.submit(fmt.Sprint(i), 0)
		}
		r.want(two.runs.Load(), int32(2))
		current.Store(five)
		time.Sleep(time.Second)
		r.want(five.runs.Load(), int32(3))

		// A lower limit stops nothing, and starts nothing until the excess has ended.
		current.Store(one)
		time.Sleep(90 * time.Second)
		r.want(one.runs.Load(), int32(0))
		time.Sleep(time.Minute)
		r.want(one.runs.Load(), int32(1))
		time.Sleep(3 * time.Minute)
		r.want(r.service.Stats().Finished[store.Completed], uint64(8))
	})
}

func TestARunningJobKeepsItsRunnerAndAWaitingOneGetsTheNext(t *testing.T) {
	withSettings(t, func(r *rig, current *atomic.Pointer[setting]) {
		current.Store(lasting(time.Minute, 1, "old"))
		running, waiting := r.submit("first", 0), r.submit("second", 0)
		current.Store(nil)
		time.Sleep(2 * time.Minute)
		r.want(r.state(running), `completed 1 200 "old"`)
		r.want(r.state(waiting), "queued 0")
		current.Store(lasting(0, 1, "new"))
		time.Sleep(time.Second)
		r.want(r.state(waiting), `completed 1 200 "new"`)
	})
}

func TestStatsAddUpEachClassAcrossItsQueues(t *testing.T) {
	withSettings(t, func(r *rig, current *atomic.Pointer[setting]) {
		current.Store(lasting(time.Minute, 1, ""))
		for _, terms := range []Terms{{Class: "night", Model: "a"}, {Class: "night", Model: "a"}, {Class: "day", Model: "a"}, {Class: "night", Model: "b"}} {
			_, err := r.service.Submit(r.Context(), Submission{Terms: terms, Body: []byte("{}"), Deadline: time.Now().Add(24 * time.Hour)}, limits)
			r.want(err, nil)
			time.Sleep(time.Second)
		}
		stats := r.service.Stats()
		r.want(fmt.Sprint(stats.Classes), "[{day 1 0 2s every worker is busy, with 1 running} {night 2 1 3s every worker is busy, with 1 running}]")
		r.want(stats.Bytes > 0, true)

		time.Sleep(5 * time.Minute)
		stats = r.service.Stats()
		r.want(len(stats.Classes), 0)
		r.want(stats.Finished[store.Completed], uint64(4))
	})
}

package probes

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// lookUpTick is how often a source is asked. It answers from its cache until its refresh is due.
const lookUpTick = 250 * time.Millisecond

// Replicas is a target that has them.
type Replicas struct {
	Upstream
	// OnChange is told when one is set aside or returns.
	OnChange func(replica.Change)
}

// watch keeps the list up to date, finds the replicas that are dead, and probes those that are in doubt.
func (r *Replicas) watch(ctx context.Context, options Options, work *sync.WaitGroup) {
	work.Go(func() { r.watchList(ctx, options) })
	every(ctx, inferenceTick, func() {
		probes, changes := r.Replicas.Review(time.Now())
		for _, probe := range probes {
			r.start(ctx, probe, work)
		}
		for _, change := range changes {
			r.OnChange(change)
		}
	})
}

func (r *Replicas) watchList(ctx context.Context, options Options) {
	// Failures are not cached, so they get a longer pause.
	const pauseAfterFailure = time.Second
	var failedAt time.Time
	every(ctx, lookUpTick, func() {
		if time.Since(failedAt) < pauseAfterFailure {
			return
		}
		err := r.Replicas.LookUp(ctx)
		if err == nil {
			failedAt = time.Time{}
			return
		}
		if failedAt.IsZero() {
			options.report(ctx, err)
		}
		failedAt = time.Now()
	})
}

// start sends a probe, if the target's budget has room for it.
func (r *Replicas) start(ctx context.Context, probe replica.Probe, work *sync.WaitGroup) {
	release := func() {}
	if r.Prices != nil {
		purchase := admission.ProbePurchase(probe.Pattern)
		if funds, _ := r.Prices.Funds(purchase, time.Now()); funds != admission.Funded {
			probe.Finish(replica.Cancelled, time.Now())
			return
		}
		release = r.Prices.Reserve(purchase, time.Now())
	}
	work.Go(func() {
		defer release()
		got := r.ask(ctx, question{
			api: probe.API, model: probe.Model, pattern: probe.Pattern, timeout: probe.Timeout, answered: probe.Answered,
			send: func(ctx context.Context, call upstream.Call) (*upstream.Answer, *upstream.Failure) {
				return r.SendProbe(ctx, probe, call)
			},
		})
		probe.Finish(got.ForReplica(), time.Now())
	})
}

// watchQueues reads each replica's gauges on its own, so that a frozen one holds up no other.
func (r *Replicas) watchQueues(ctx context.Context, options Options, work *sync.WaitGroup) {
	var reading sync.Map
	var warned atomic.Bool
	every(ctx, scrapeInterval, func() {
		if waiting, running, known := r.Replicas.Queue(time.Now()); known {
			options.Monitor.ReportQueue(waiting, running, time.Now())
		}
		for _, address := range r.Replicas.Usable(time.Now()) {
			if _, busy := reading.LoadOrStore(address, true); busy {
				continue
			}
			work.Go(func() {
				defer reading.Delete(address)
				waiting, running, err := readQueue(ctx, r.GetGauges, address)
				if err == nil {
					r.Replicas.ReportQueue(address, waiting, running, time.Now())
					warned.Store(false)
				} else if _, _, known := r.Replicas.Queue(time.Now()); !known && !warned.Swap(true) {
					options.report(ctx, fmt.Errorf("reading the queue gauges of replica %s: %w", address, err))
				}
			})
		}
	})
}

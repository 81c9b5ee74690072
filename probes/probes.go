// Package probes watches one target in the background: it runs small real
// inferences, reads queue gauges, checks dependencies and credentials, and keeps connections
// warm. It only reports; the router judges.
package probes

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// Client reaches the target. Its methods are called concurrently.
type Client interface {
	// Infer sends a probe and finishes its attempt.
	Infer(ctx context.Context, probe admission.Probe)
	// Get fetches a URL.
	Get(ctx context.Context, url string) (*http.Response, error)
	// Touch makes a free request through the connection pool of live traffic.
	Touch(ctx context.Context) (*http.Response, error)
	// Connections counts that pool's open connections, and the calls using them.
	Connections() (open, busy int)
}

// Options says what to watch.
type Options struct {
	Monitor *admission.Monitor
	Client  Client
	// MetricsURL serves the queue gauges of vLLM, SGLang, TGI or llama.cpp; it may be empty.
	MetricsURL string
	// DependsOn lists URLs that must answer 2xx.
	DependsOn []string
	// Warm keeps connections open for a shift: at most WarmLimit, unless that is 0.
	Warm      bool
	WarmLimit int
	// CredentialProblem, if set, says why the target's credential cannot be had, or is empty.
	CredentialProblem func() string
	// Replicas is nil unless the target has them.
	Replicas *Replicas
	// OnError, if set, is told when the gauges or the list of replicas become unreadable.
	OnError func(error)
}

func (o Options) report(ctx context.Context, err error) {
	if ctx.Err() == nil && o.OnError != nil {
		o.OnError(err)
	}
}

// inferenceTick is how often the router is asked whether a probe is due.
const inferenceTick = 50 * time.Millisecond

// Run watches the target until ctx ends, and returns once all its work has stopped.
func Run(ctx context.Context, options Options) error {
	if options.Monitor == nil || options.Client == nil {
		return errors.New("watching a target needs a monitor and a client")
	}
	var work sync.WaitGroup
	defer work.Wait()
	replicas := options.Replicas
	if replicas != nil {
		work.Go(func() { replicas.watch(ctx, options, &work) })
	}
	if replicas != nil && replicas.GaugesByReplica() {
		work.Go(func() { replicas.watchQueues(ctx, options, &work) })
	} else if options.MetricsURL != "" {
		work.Go(func() { watchQueue(ctx, options) })
	}
	work.Go(func() { watchDependencies(ctx, options) })
	work.Go(func() { watchCredential(ctx, options) })
	// The first round measures what a new connection costs. A probe sent before
	// that would record the cost as the target's tail.
	w := warmer{Options: options}
	if options.Warm {
		w.round(ctx, 1)
	}
	work.Go(func() { w.run(ctx) })
	every(ctx, inferenceTick, func() {
		if probe, due := options.Monitor.NextProbe(time.Now()); due {
			work.Go(func() { options.Client.Infer(ctx, probe) })
		}
	})
	return nil
}

// every calls do at once and then at each interval, until ctx ends.
func every(ctx context.Context, interval time.Duration, do func()) {
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for ctx.Err() == nil {
		do()
		select {
		case <-ctx.Done():
		case <-ticker.C:
		}
	}
}

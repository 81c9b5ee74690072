package probes

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const (
	linkInterval = 250 * time.Millisecond
	// Rounds of warming lie between these two intervals apart.
	shortestRest, longestRest = time.Second, 30 * time.Second
	// longestHold is enough for all of a round's requests to have begun.
	longestHold = 50 * time.Millisecond
	// probeConnections is how many calls at once may be only probes.
	probeConnections = 2
	// streamsPerConnection is what an HTTP/2 server usually allows at least.
	streamsPerConnection = 100
)

// warmer keeps as many connections open as a full shift to the target would need.
type warmer struct {
	Options
	multiplexed bool
	roundAt     time.Time
	// rest is the least time between rounds. It grows while rounds achieve nothing.
	rest time.Duration
}

func (w *warmer) run(ctx context.Context) {
	every(ctx, linkInterval, func() {
		if count := w.due(w.report(admission.Link{})); w.Warm && count > 0 {
			w.round(ctx, count)
		}
	})
}

// due returns the size of the round that is due, or 0. A round occupies every
// idle connection for a round trip, during which a live request must open its
// own. So rounds are few, and fewer still while the target carries traffic.
func (w *warmer) due(wanted int) int {
	open, busy := w.Client.Connections()
	if w.multiplexed {
		wanted, busy = (wanted+streamsPerConnection-1)/streamsPerConnection, 0
	}
	ample := wanted + wanted/4
	if w.WarmLimit > 0 {
		wanted, ample = min(wanted, w.WarmLimit), min(ample, w.WarmLimit)
	}
	carrying, rested := busy > probeConnections, time.Since(w.roundAt)
	switch {
	case wanted <= busy, rested < w.rest, carrying && open >= wanted/2:
		return 0
	case open >= wanted && rested < longestRest:
		// Idle connections are used now and then, or both ends would time them out.
		return 0
	}
	return ample - busy
}

func (w *warmer) report(link admission.Link) (wanted int) {
	link.Open, _ = w.Client.Connections()
	link.Multiplexed = w.multiplexed
	return w.Monitor.ReportLink(link, time.Now())
}

// round opens or refreshes count connections, then checks that one is really
// reused. The difference between a new and a reused one is the cost of set-up.
func (w *warmer) round(ctx context.Context, count int) {
	ctx, cancel := context.WithTimeout(ctx, 2*fetchTimeout)
	defer cancel()
	touches := make([]touch, count)
	// Holding each response until the last has come forces a connection for each.
	// Live traffic needs those connections, so a straggler is not waited for.
	allCame := make(chan struct{})
	var came atomic.Int64
	var all sync.WaitGroup
	for i := range touches {
		all.Go(func() {
			if touches[i] = w.touch(ctx); int(came.Add(1)) == count {
				close(allCame)
			}
			select {
			case <-allCame:
			case <-time.After(longestHold):
			}
			touches[i].finish()
		})
	}
	all.Wait()
	var fresh []time.Duration
	for _, t := range touches {
		if t.response != nil && !t.reused {
			fresh = append(fresh, t.took)
		}
	}
	check := w.touch(ctx)
	check.finish()
	w.roundAt = time.Now()
	if check.response == nil || !check.reused {
		w.rest = min(max(4*w.rest, shortestRest), 10*longestRest)
		return
	}
	w.rest, w.multiplexed = shortestRest, check.response.ProtoMajor > 1
	link := admission.Link{RoundTrip: check.took}
	if slices.Sort(fresh); len(fresh) > 0 {
		link.Setup = max(fresh[len(fresh)/2]-check.took, 1)
	}
	w.report(link)
}

// touch has no response if it failed. Any status will do: the connection is what counts.
type touch struct {
	response *http.Response
	reused   bool
	took     time.Duration
}

func (w *warmer) touch(ctx context.Context) touch {
	var reused atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { reused.Store(info.Reused) }})
	began := time.Now()
	response, err := w.Client.Touch(ctx) //nolint:bodyclose // closed by finish
	if err != nil {
		return touch{}
	}
	return touch{response: response, reused: reused.Load(), took: time.Since(began)}
}

// finish reads the response to its end, which returns the connection to the pool.
func (t touch) finish() {
	if t.response != nil {
		_, _ = io.Copy(io.Discard, io.LimitReader(t.response.Body, maxPageBytes))
		_ = t.response.Body.Close()
	}
}

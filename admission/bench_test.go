package admission_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// peers has evidence for every target. With away set, they are remote and home is down.
func peers(count int, away bool) *world {
	var servers []*server
	for i := range count {
		s := region(fmt.Sprint("t", i), 0)
		if s.Region, s.ProbeInterval = "local", 30*sec; away && i > 0 {
			s.Region, s.roundTrip = "remote", 80*ms
		} else if away {
			s.fail(fault{result: Failed})
		}
		servers = append(servers, s)
	}
	w := newWorld(1, []Class{chatClass(800 * ms)}, servers...)
	w.load(20*float64(count), 15*sec, func(c *call) { c.PromptTokens *= 3 })
	w.runFor(18 * sec)
	return w
}

// loop also reports the median of short batches, which other work on the machine hardly moves.
func loop(b *testing.B, do func()) {
	const batch = 20
	var times []time.Duration
	b.ReportAllocs()
	for i, began := 1, time.Now(); b.Loop(); i++ {
		if do(); i%batch == 0 {
			times, began = append(times, time.Since(began)/batch), time.Now()
		}
	}
	if slices.Sort(times); len(times) > 0 {
		b.ReportMetric(float64(times[len(times)/2]), "median-ns/op")
	}
}

// forEachLayout gives each request a new conversation, the dearest case. Time passes too slowly for evidence to go stale.
func forEachLayout(b *testing.B, serve func(a *Attempt, now time.Time)) {
	for _, count := range []int{3, 100} {
		for _, layout := range []string{"local", "remote"} {
			b.Run(fmt.Sprint(count, "/", layout), func(b *testing.B) {
				w := peers(count, layout == "remote")
				request, now := w.request(), w.now()
				request.PromptTokens = 1000
				loop(b, func() {
					now = now.Add(10 * time.Microsecond)
					request.Conversation, request.Received = w.arrivals.Uint64(), now
					race := w.router.Begin(request, now)
					serve(race.Next(now).Attempt, now)
					race.Close(now)
				})
				if last := w.router.Explain(request, now).Targets[count-1]; !last.Proven {
					b.Fatal("the evidence went stale")
				}
			})
		}
	}
}

func BenchmarkChoose(b *testing.B) {
	forEachLayout(b, func(a *Attempt, now time.Time) { a.Finish(Outcome{Result: Cancelled}, now) })
}

func BenchmarkRequest(b *testing.B) {
	forEachLayout(b, func(a *Attempt, now time.Time) {
		a.Connected(true, now)
		now = now.Add(200*ms + rand.N(50*ms))
		a.FirstToken(now)
		a.Finish(Outcome{Result: Completed, Streaming: sec, LongestGap: 50 * ms, OutputTokens: 20}, now.Add(sec))
	})
}

// BenchmarkWaiters joins one request to the queue and serves the first in it.
func BenchmarkWaiters(b *testing.B) {
	for _, count := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			local := region("local", 0)
			local.Capacity, local.ProbeInterval = 1, 0
			w := newWorld(1, []Class{chatClass(800 * ms)}, local)
			request, now := w.request(), w.now()
			join := func() *Race {
				race := w.router.Begin(request, now)
				race.Next(now)
				return race
			}
			holder, queue := w.router.Begin(request, now), make([]*Race, count)
			running := holder.Next(now).Attempt
			for i := range queue {
				queue[i] = join()
			}
			i := 0
			loop(b, func() {
				running.Connected(true, now)
				running.FirstToken(now)
				running.Finish(Outcome{Result: Completed}, now)
				holder.Close(now)
				holder, running, queue[i] = queue[i], queue[i].Next(now).Attempt, join()
				i = (i + 1) % count
			})
		})
	}
}

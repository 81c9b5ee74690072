package sim

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestSlotsServeInOrderAndSkipThoseWhoLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &slots{limit: 1}
		want(t, "acquire", s.acquire(t.Context()), nil)

		impatient, leave := context.WithCancel(t.Context())
		var served []int
		for i, ctx := range []context.Context{t.Context(), impatient, t.Context(), t.Context()} {
			go func() {
				if s.acquire(ctx) == nil {
					served = append(served, i)
					s.release()
				}
			}()
			synctest.Wait()
		}
		leave()
		synctest.Wait()
		s.release()
		synctest.Wait()

		if !slices.Equal(served, []int{0, 2, 3}) {
			t.Errorf("served %v", served)
		}
		running, waiting, peak := s.load()
		want(t, "running, waiting, peak", [3]int{running, waiting, peak}, [3]int{0, 0, 1})
	})
}

func TestQueuedStreamHasIts200AndShowsInTheGauges(t *testing.T) {
	region := start(t, Options{Slots: 1, FirstToken: time.Hour, Gauges: true})
	first := region.open()
	region.await(func(c Counters) bool { return c.Running == 1 })
	region.open()
	region.await(func(c Counters) bool { return c.Waiting == 1 })

	gauges := region.call("/metrics", "").body
	for _, name := range []string{"running", "waiting"} {
		if !strings.Contains(gauges, "vllm:num_requests_"+name+`{engine="0",model_name="sim"} 1`+"\n") {
			t.Errorf("want one request %s in:\n%s", name, gauges)
		}
	}

	want(t, "close", first.Close(), nil)
	region.await(func(c Counters) bool { return c.Cancelled == 1 })
	region.await(func(c Counters) bool { return c.InputTokens == 2 })
	want(t, "counters", region.Counters(), Counters{Connections: 3, Requests: 2, Cancelled: 1, Running: 1, PeakRunning: 1, InputTokens: 2})
}

func TestIgnoreCancelFinishesAbandonedWork(t *testing.T) {
	region := start(t, Options{Slots: 1, IgnoreCancel: true})
	want(t, "acquire", region.slots.acquire(t.Context()), nil)
	want(t, "close", region.open().Close(), nil)
	region.call("/health", "")
	region.slots.release()
	region.await(func(c Counters) bool { return c.Completed+c.Cancelled == 1 })
	want(t, "completed", region.Counters().Completed, 1)
}

func TestOnlyAConnectionsFirstRequestPaysForIt(t *testing.T) {
	region := start(t, Options{RoundTrip: time.Second, ConnectCost: 2 * time.Second})
	conn := new(connection)
	want(t, "first", region.networkDelay(conn), 3*time.Second)
	want(t, "second", region.networkDelay(conn), time.Second)
}

func TestPrefixCache(t *testing.T) {
	block := func(letter string) string { return strings.Repeat(letter, blockBytes) }
	a, b, c := block("a"), block("b"), block("c")
	cache := newPrefixCache(3 * blockTokens)
	want(t, "cold", cache.use(a+b), 0)
	want(t, "shared prefix", cache.use(a+c), blockTokens)
	want(t, "same block elsewhere", cache.use(b), 0)
	want(t, "evicted tail", cache.use(a+b), blockTokens)
	want(t, "size", len(cache.blocks), 3)

	none := newPrefixCache(0)
	none.use(a)
	want(t, "no cache", none.use(a), 0)
}

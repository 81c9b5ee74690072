package replica

import (
	"container/heap"
	"container/list"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// The replicas below work as those of internal/lab/sim do, on simulated time: a first-in, first-out
// queue for slots, a prefix cache that drops what was least recently used, and prefill for what it lacks.
const (
	blockTokens                   = 512
	baseTime, prefill, betweenOut = 50 * time.Millisecond, 100 * time.Microsecond, 25 * time.Millisecond
	cacheBlocks                   = 2_000_000 / blockTokens
)

type traced struct {
	Millis int      `json:"timestamp"`
	Input  int      `json:"input_length"`
	Output int      `json:"output_length"`
	Blocks []uint64 `json:"hash_ids"`
}

// conversation stands for the hash of a request's opening. The trace's first block is a system prompt that all share.
func (q traced) conversation() uint64 { return q.Blocks[min(1, len(q.Blocks)-1)] }

func readMooncake(t *testing.T) (trace []traced) {
	file, err := os.Open(testenv.Shared(t, "data/traces/mooncake_conversation.jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		var q traced
		if err := lines.Decode(&q); err != nil {
			t.Fatal(err)
		}
		trace = append(trace, q)
	}
	return trace
}

type event struct {
	at    time.Time
	order int
	do    func()
}

// agenda runs events in order of time.
type agenda struct {
	events []event
	now    time.Time
	added  int
}

func (a *agenda) Len() int      { return len(a.events) }
func (a *agenda) Swap(i, j int) { a.events[i], a.events[j] = a.events[j], a.events[i] }
func (a *agenda) Push(e any)    { a.events = append(a.events, e.(event)) }

func (a *agenda) Less(i, j int) bool {
	x, y := a.events[i], a.events[j]
	return x.at.Before(y.at) || x.at.Equal(y.at) && x.order < y.order
}

func (a *agenda) Pop() any {
	last := a.events[len(a.events)-1]
	a.events = a.events[:len(a.events)-1]
	return last
}

func (a *agenda) after(d time.Duration, do func()) {
	a.added++
	heap.Push(a, event{a.now.Add(d), a.added, do})
}

func (a *agenda) every(d, until time.Duration, do func()) {
	for at := d; at < until; at += d {
		a.after(at, do)
	}
}

func (a *agenda) run() {
	for a.Len() > 0 {
		e := heap.Pop(a).(event)
		a.now = e.at
		e.do()
	}
}

type cachingServer struct {
	running int
	queue   []func()
	recent  list.List
	blocks  map[uint64]*list.Element
}

func (s *cachingServer) useCache(q traced) (cachedTokens int) {
	for _, block := range q.Blocks {
		if s.blocks[block] == nil {
			break
		}
		cachedTokens += blockTokens
	}
	for _, block := range slices.Backward(q.Blocks) {
		if e := s.blocks[block]; e != nil {
			s.recent.MoveToFront(e)
		} else {
			s.blocks[block] = s.recent.PushFront(block)
		}
	}
	for s.recent.Len() > cacheBlocks {
		delete(s.blocks, s.recent.Remove(s.recent.Back()).(uint64))
	}
	return min(cachedTokens, q.Input)
}

type cluster struct {
	agenda
	servers []*cachingServer
	slots   int
}

// A policy names a request's server, and is told of its first token and of its end.
type policy func(traced) (server int, answered, ended func())

func roundRobin(c *cluster) policy {
	turn := 0
	return func(traced) (int, func(), func()) {
		turn++
		return turn % len(c.servers), func() {}, func() {}
	}
}

func leastRequests(c *cluster) policy {
	turn := 0
	load := func(i int) int { return c.servers[i].running + len(c.servers[i].queue) }
	return func(traced) (int, func(), func()) {
		turn++
		least := turn % len(c.servers)
		for i := range c.servers {
			if load(i) < load(least) {
				least = i
			}
		}
		return least, func() {}, func() {}
	}
}

func ours(gauges bool) func(*cluster) policy {
	return func(c *cluster) policy {
		set, addresses := new(Ledger).Bind(usualRules, "", c.now), names(len(c.servers))
		set.Update(addresses, c.now)
		if gauges {
			c.every(500*time.Millisecond, time.Hour, func() {
				for i, s := range c.servers {
					set.ReportQueue(addresses[i], len(s.queue), s.running, c.now)
				}
			})
		}
		return func(q traced) (int, func(), func()) {
			call := set.Begin(Request{Conversation: q.conversation(), Stream: true, PromptTokens: q.Input}, c.now).Next(nil, c.now)
			return slices.Index(addresses, call.Address()), func() { call.Answered(c.now) }, func() { call.Finish(Completed, c.now) }
		}
	}
}

type score struct {
	hits     float64
	p50, p95 time.Duration
}

func replay(trace []traced, replicas, slots int, newPolicy func(*cluster) policy) score {
	c := &cluster{agenda: agenda{now: start}, slots: slots}
	for range replicas {
		c.servers = append(c.servers, &cachingServer{blocks: make(map[uint64]*list.Element)})
	}
	var firstTokens []time.Duration
	choose, cached, total := newPolicy(c), 0, 0
	arrive := func(q traced) {
		i, answered, ended := choose(q)
		s, arrivedAt := c.servers[i], c.now
		s.queue = append(s.queue, func() {
			hit := s.useCache(q)
			cached, total = cached+hit, total+q.Input
			wait := baseTime + time.Duration(q.Input-hit)*prefill
			firstTokens = append(firstTokens, c.now.Add(wait).Sub(arrivedAt))
			c.after(wait, answered)
			c.after(wait+time.Duration(q.Output)*betweenOut, func() {
				ended()
				s.running--
				c.fillSlots(s)
			})
		})
		c.fillSlots(s)
	}
	for _, q := range trace {
		c.after(time.Duration(q.Millis)*time.Millisecond, func() { arrive(q) })
	}
	c.run()
	slices.Sort(firstTokens)
	return score{float64(cached) / float64(total), firstTokens[len(firstTokens)/2], firstTokens[len(firstTokens)*95/100]}
}

func (c *cluster) fillSlots(s *cachingServer) {
	for ; s.running < c.slots && len(s.queue) > 0; s.queue = s.queue[1:] {
		s.running++
		s.queue[0]()
	}
}

func TestAffinityBeatsRoundRobinAndLeastRequestsOnMooncake(t *testing.T) {
	trace := readMooncake(t)
	// The trace keeps about 33 slots busy.
	for _, size := range []struct{ replicas, slots int }{{3, 32}, {3, 16}, {8, 16}, {8, 8}, {8, 6}, {16, 4}} {
		t.Run(fmt.Sprintf("%d replicas of %d slots", size.replicas, size.slots), func(t *testing.T) {
			measure := func(name string, newPolicy func(*cluster) policy) score {
				s := replay(trace, size.replicas, size.slots, newPolicy)
				t.Logf("%-18s cache hits %.1f%%, first token p50 %.2fs, p95 %.2fs", name, 100*s.hits, s.p50.Seconds(), s.p95.Seconds())
				return s
			}
			rivals := []score{measure("round robin", roundRobin), measure("least requests", leastRequests)}
			for _, own := range []score{measure("replicas", ours(false)), measure("replicas, gauges", ours(true))} {
				for _, rival := range rivals {
					if own.hits <= rival.hits || own.p95 >= rival.p95 {
						t.Errorf("%+v does not beat %+v", own, rival)
					}
				}
			}
		})
	}
}

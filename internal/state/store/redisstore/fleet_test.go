package redisstore

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// timedExchange is the real script, on a clock that the test sets.
var timedExchange = newScript(manages, divideSource+fleetSource, "exchange(cjson.decode(ARGV[1]), ARGV[2], tonumber(ARGV[3]))")

// stage is a fleet with one capacity, on simulated time.
type stage struct {
	t        *testing.T
	store    *Store
	capacity int
	now      time.Duration
	peers    []*peer
}

type peer struct {
	name                    string
	sequence                int64
	wanted, share, inFlight int
}

func newStage(t *testing.T, server *testenv.Redis, capacity int, wanted ...int) *stage {
	s := &stage{t: t, store: open(t, server), capacity: capacity}
	for i, w := range wanted {
		s.peers = append(s.peers, &peer{name: fmt.Sprint("peer", i), wanted: w})
	}
	return s
}

func (s *stage) report(p *peer) Report {
	p.sequence++
	need := Need{Name: "own", Capacity: s.capacity, Holding: max(p.share, p.inFlight), Wanted: p.wanted}
	return Report{Instance: p.name, Sequence: p.sequence, Needs: []Need{need}}
}

func (s *stage) send(report Report) (Answer, error) {
	return s.store.exchange(s.t.Context(), timedExchange, report, s.now.Milliseconds())
}

func (s *stage) ask(report Report) Answer {
	s.t.Helper()
	answer, err := s.send(report)
	must(s.t, err)
	return answer
}

// rounds lets each peer report every 100 ms, and returns the last shares.
func (s *stage) rounds(count int) (shares []int) {
	for range count {
		s.now += 100 * time.Millisecond
		shares = nil
		for _, p := range s.peers {
			p.share = s.ask(s.report(p)).Shares[0].Slots
			shares = append(shares, p.share)
		}
	}
	return shares
}

func TestDivision(t *testing.T) {
	server := testenv.StartRedis(t)
	for _, c := range []struct {
		name         string
		capacity     int
		wanted, want []int
	}{
		{"alone", 64, []int{0}, []int{64}},
		{"all idle", 60, []int{0, 0, 0}, []int{10, 10, 10}},
		{"one busy", 60, []int{30, 0, 0}, []int{50, 5, 5}},
		{"little to spare", 12, []int{10, 0, 0}, []int{12, 0, 0}},
		{"as many slots as instances", 3, []int{0, 0, 0}, []int{1, 1, 1}},
		{"too much demand", 60, []int{60, 40, 20, 0}, []int{30, 20, 10, 0}},
		{"demand beyond the capacity counts as the capacity", 10, []int{1000, 10}, []int{5, 5}},
	} {
		t.Run(c.name, func(t *testing.T) {
			if got := newStage(t, server, c.capacity, c.wanted...).rounds(4); !slices.Equal(got, c.want) {
				t.Errorf("shares are %v; want %v", got, c.want)
			}
		})
	}
}

func TestShareFollowsLoadInThreeTicks(t *testing.T) {
	s := newStage(t, testenv.StartRedis(t), 40, 40, 0)
	s.rounds(4)
	s.peers[0].wanted, s.peers[1].wanted = 0, 40
	if got := s.rounds(3); !slices.Equal(got, []int{0, 40}) {
		t.Errorf("shares are %v", got)
	}
}

func TestSlotsInFlightAreNotGivenAway(t *testing.T) {
	s := newStage(t, testenv.StartRedis(t), 10, 10, 0)
	s.rounds(4)
	s.peers[0].inFlight, s.peers[1].wanted = 8, 10
	if got := s.rounds(10); !slices.Equal(got, []int{5, 2}) {
		t.Errorf("with 8 in flight on the first, shares are %v", got)
	}
	s.peers[0].inFlight = 5
	if got := s.rounds(1); !slices.Equal(got, []int{5, 5}) {
		t.Errorf("with 5 in flight on the first, shares are %v", got)
	}
}

func TestMoreInstancesThanSlotsTakeTurns(t *testing.T) {
	const capacity, rounds = 3, 210
	s := newStage(t, testenv.StartRedis(t), capacity, slices.Repeat([]int{1}, 10)...)
	had, used := make([]int, len(s.peers)), 0
	for range rounds {
		for i, share := range s.rounds(1) {
			had[i] += share
			used += share
		}
	}
	if slices.Min(had) < slices.Max(had)*3/4 || used < capacity*rounds*7/10 {
		t.Errorf("of %d slot-ticks, the instances had %v", capacity*rounds, had)
	}
}

func TestShareOfADeadOrDepartedInstanceReturns(t *testing.T) {
	s := newStage(t, testenv.StartRedis(t), 12, 12, 12, 12)
	s.rounds(4)
	must(t, s.store.Leave(t.Context(), s.peers[2].name))
	s.peers = s.peers[:2]
	if got := s.rounds(1); !slices.Equal(got, []int{6, 6}) {
		t.Errorf("after one left, shares are %v", got)
	}
	dead := s.peers[1]
	s.peers = s.peers[:1]
	if got := s.rounds(29); got[0] != 6 {
		t.Errorf("before the lease lapsed, the share is %v", got)
	}
	if got := s.rounds(1); got[0] != 12 {
		t.Errorf("after the lease lapsed, the share is %v", got)
	}
	if answer := s.ask(s.report(dead)); !answer.Joined || answer.Instances != 2 || answer.Shares[0] != (Share{0, 1, 12}) {
		t.Errorf("on its return it hears %+v", answer)
	}
}

func TestCapacityThatIsNoLongerConfiguredIsGivenUp(t *testing.T) {
	s := newStage(t, testenv.StartRedis(t), 12, 12, 12)
	s.rounds(4)
	report := s.report(s.peers[1])
	report.Needs = nil
	s.ask(report)
	if got := s.ask(s.report(s.peers[0])).Shares[0]; got != (Share{Slots: 12}) {
		t.Errorf("the other's share is %+v", got)
	}
}

// Requests start and end between a report and its answer, answers are lost,
// reports arrive late, and instances die and are replaced.
func TestSharesNeverSumAboveTheCapacity(t *testing.T) {
	server := testenv.StartRedis(t)
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := newStage(t, server, 1+random.IntN(1<<(1+seed%6)), make([]int, 2+random.IntN(7))...)
			for round := range 60 {
				s.now += time.Duration(random.IntN(300)) * time.Millisecond
				for _, i := range random.Perm(len(s.peers)) {
					if random.IntN(100) == 0 {
						s.peers[i] = &peer{name: fmt.Sprint("peer", i, "-", round)}
					}
					s.stumble(s.peers[i], random)
					if used := s.sum(func(p *peer) int { return max(p.share, p.inFlight) }); used > s.capacity {
						t.Fatalf("in round %d, %d of %d slots may be in use", round, used, s.capacity)
					}
				}
			}
			s.settle()
		})
	}
}

func (s *stage) stumble(p *peer, random *rand.Rand) {
	if random.IntN(4) == 0 {
		p.wanted = random.IntN(2) * random.IntN(2*s.capacity+1)
	}
	late := s.report(p)
	p.inFlight = random.IntN(max(p.share, p.inFlight) + 1)
	answer := s.ask(s.report(p))
	p.inFlight = max(p.inFlight, random.IntN(p.share+1))
	if random.IntN(10) > 0 {
		p.share = answer.Shares[0].Slots
	}
	if random.IntN(10) == 0 {
		if _, err := s.send(late); err == nil || !strings.Contains(err.Error(), "OVERTAKEN") {
			s.t.Fatalf("a late report gave %v", err)
		}
	}
}

// settle checks that no slot has leaked: once the dead have lapsed, demand that fits is met.
func (s *stage) settle() {
	left := s.capacity
	for _, p := range s.peers {
		p.inFlight, p.wanted = 0, (left+1)/2
		left -= p.wanted
	}
	shares := s.rounds(35)
	if s.sum(func(p *peer) int { return max(0, p.wanted-p.share) }) > 0 {
		s.t.Errorf("shares %v of %d leave demand unmet", shares, s.capacity)
	}
}

func (s *stage) sum(of func(*peer) int) (sum int) {
	for _, p := range s.peers {
		sum += of(p)
	}
	return sum
}

func TestCooldownsReachEachOtherInstanceOnce(t *testing.T) {
	s := newStage(t, testenv.StartRedis(t), 1, 0, 0, 0)
	seen := map[*peer]string{}
	hears := func(p *peer, tells []Cooldown, want ...Cooldown) {
		t.Helper()
		report := s.report(p)
		report.Cooldowns, report.Seen = tells, seen[p]
		answer := s.ask(report)
		if seen[p] = answer.Seen; !slices.Equal(answer.Cooldowns, want) {
			t.Errorf("%s hears %v; want %v", p.name, answer.Cooldowns, want)
		}
	}
	hears(s.peers[1], nil)
	hears(s.peers[0], []Cooldown{{"short", 1000}, {"long", 20000}})
	s.now += 400 * time.Millisecond
	hears(s.peers[1], nil, Cooldown{"short", 600}, Cooldown{"long", 19600})
	hears(s.peers[1], nil)
	s.now += time.Second
	hears(s.peers[2], nil, Cooldown{"long", 18600})
}

func TestFleetKeysAreBoundedAndExpire(t *testing.T) {
	server := testenv.StartRedis(t)
	s := newStage(t, server, 1, 1, 1, 1)
	s.rounds(3)
	report := s.report(s.peers[0])
	report.Cooldowns = slices.Repeat([]Cooldown{{"model", 5000}}, 1500)
	s.ask(report)
	client := inspect(t, server)
	if length := client.XLen(t.Context(), s.store.prefix+"fleet:cooldowns").Val(); length != 1000 {
		t.Errorf("%d cooldowns are kept", length)
	}
	keys := client.Keys(t.Context(), "*").Val()
	if len(keys) != 4 {
		t.Errorf("the keys are %q", keys)
	}
	for _, key := range keys {
		if client.PTTL(t.Context(), key).Val() <= 0 {
			t.Errorf("%s never expires", key)
		}
	}
}

// BenchmarkExchange reports the server's time for one exchange, by the size of
// the fleet and the number of capacities.
func BenchmarkExchange(b *testing.B) {
	for _, size := range []struct{ instances, capacities int }{{3, 1}, {100, 1}, {100, 10}} {
		b.Run(fmt.Sprintf("instances=%d/capacities=%d", size.instances, size.capacities), func(b *testing.B) {
			server := testenv.StartRedis(b)
			s, report := open(b, server), Report{}
			for i := range size.capacities {
				report.Needs = append(report.Needs, Need{Name: fmt.Sprint(i), Capacity: 640, Holding: 6, Wanted: 8})
			}
			for b.Loop() {
				report.Sequence++
				report.Instance = fmt.Sprint(report.Sequence % int64(size.instances))
				_, err := s.Exchange(b.Context(), report)
				must(b, err)
			}
			cpu := inspect(b, server).InfoMap(b.Context(), "cpu")
			user, _ := strconv.ParseFloat(cpu.Item("CPU", "used_cpu_user"), 64)
			system, _ := strconv.ParseFloat(cpu.Item("CPU", "used_cpu_sys"), 64)
			b.ReportMetric((user+system)*1e6/float64(b.N), "server-µs/op")
		})
	}
}

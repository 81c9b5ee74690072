package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/redisstore"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// instance is a real router, with a target of 12 slots, and its Member.
type instance struct {
	*Member
	router *admission.Router
}

func startInstance(t *testing.T, s exchanger) instance {
	router, err := new(admission.Ledger).Bind(admission.Policy{
		Targets: []admission.Target{{Name: "own", Weight: 1, Capacity: 12, Models: []admission.Model{{Pattern: "*", APIs: []string{"chat"}}}}},
		Classes: []admission.Class{{Name: "default", MaxAttempts: 1, Hedge: admission.HedgeOff}},
	}, admission.Listener{})
	if err != nil {
		t.Fatal(err)
	}
	member := join(s, func() (*admission.Router, bool) { return router, true }, zap.NewNop())
	t.Cleanup(member.Leave)
	return instance{member, router}
}

var request = admission.Request{Class: "default", Model: "llama", API: "chat", Wake: func() {}}

// send begins requests that last until they are ended, and says how many got a slot at once.
func (i instance) send(count int) (started int, end func()) {
	var races []*admission.Race
	var attempts []*admission.Attempt
	for range count {
		r := request
		r.Received = time.Now()
		race := i.router.Begin(r, r.Received)
		races = append(races, race)
		if step := race.Next(r.Received); step.Action == admission.Start {
			attempts = append(attempts, step.Attempt)
		}
	}
	return len(attempts), func() {
		for _, race := range races {
			race.Close(time.Now())
		}
		for _, attempt := range attempts {
			attempt.Finish(admission.Outcome{Result: admission.Cancelled}, time.Now())
		}
	}
}

func (i instance) inFlight() int { return i.router.Loads(time.Now())[0].InFlight }

func (i instance) wantSlots(t *testing.T, when string, want int) {
	t.Helper()
	got, end := i.send(13)
	if end(); got != want {
		t.Errorf("%s, it has %d slots; want %d", when, got, want)
	}
}

// scripted stands in for Redis where a test needs simulated time.
type scripted struct {
	mu      sync.Mutex
	answer  redisstore.Answer
	frozen  bool
	reports []redisstore.Report
}

func (s *scripted) Exchange(ctx context.Context, report redisstore.Report) (redisstore.Answer, error) {
	s.mu.Lock()
	answer, frozen := s.answer, s.frozen
	s.answer.Joined, s.reports = false, append(s.reports, report)
	s.mu.Unlock()
	if frozen {
		<-ctx.Done()
		return redisstore.Answer{}, ctx.Err()
	}
	return answer, nil
}

func (*scripted) Leave(context.Context, string) error { return errors.New("down") }

func (s *scripted) give(share redisstore.Share, joined bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frozen, s.answer = false, redisstore.Answer{Joined: joined, Instances: share.Others + 1, Shares: []redisstore.Share{share}}
}

func (s *scripted) freeze() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frozen = true
}

// during lets time pass, and returns the reports made meanwhile.
func (s *scripted) during(d time.Duration) []redisstore.Report {
	time.Sleep(d)
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	reports := s.reports
	s.reports = nil
	return reports
}

func onSimulatedTime(t *testing.T, first redisstore.Share, test func(*testing.T, *scripted, instance)) {
	synctest.Test(t, func(t *testing.T) {
		s := new(scripted)
		s.give(first, true)
		i := startInstance(t, s)
		s.during(0)
		test(t, s, i)
	})
}

func TestReportsAreRarerWhenIdle(t *testing.T) {
	onSimulatedTime(t, redisstore.Share{Slots: 4, Others: 2}, func(t *testing.T, s *scripted, i instance) {
		if count := len(s.during(4 * time.Second)); count != 10 {
			t.Errorf("%d reports in 4s while idle", count)
		}
		i.send(1)
		if count := len(s.during(4 * time.Second)); count != 40 {
			t.Errorf("%d reports in 4s while busy", count)
		}
	})
}

func TestSlotsAreHeldUntilTheyCannotBeInUse(t *testing.T) {
	onSimulatedTime(t, redisstore.Share{Slots: 8, Others: 1}, func(t *testing.T, s *scripted, i instance) {
		_, end := i.send(5)
		s.give(redisstore.Share{Slots: 2, Others: 1}, false)
		reports := s.during(2 * tick)
		end()
		reports = append(reports, s.during(tick)...)
		for n, want := range []int{8, 5, 2} {
			if got := reports[n].Needs[0].Holding; got != want {
				t.Errorf("report %d holds %d; want %d", n, got, want)
			}
		}
	})
}

func TestOutageAndReturnToAnEmptyServer(t *testing.T) {
	onSimulatedTime(t, redisstore.Share{Slots: 1, Others: 2, OthersWant: 6}, func(t *testing.T, s *scripted, i instance) {
		i.wantSlots(t, "at first", 1)
		s.freeze()
		s.during(time.Second)
		i.wantSlots(t, "out of touch", 6)
		s.during(20 * time.Second)
		i.wantSlots(t, "long after the lease", 6)

		s.give(redisstore.Share{Slots: 12}, true)
		s.during(time.Second)
		i.wantSlots(t, "as the first to return", 6)
		s.give(redisstore.Share{Slots: 3, Others: 2, OthersWant: 20}, false)
		s.during(2 * time.Second)
		i.wantSlots(t, "once all have returned", 3)
		i.Leave()
		i.wantSlots(t, "after leaving", 12)
	})
}

func TestLimitOutOfTouch(t *testing.T) {
	for _, c := range []struct {
		name    string
		known   redisstore.Share
		silence time.Duration
		want    int
	}{
		{"the fleet was never seen", redisstore.Share{}, 0, 60},
		{"the others were idle", redisstore.Share{Slots: 10, Others: 2}, 0, 60},
		{"the others wanted some", redisstore.Share{Slots: 5, Others: 2, OthersWant: 25}, 0, 35},
		{"all were full", redisstore.Share{Slots: 30, Others: 2, OthersWant: 60}, 30 * time.Second, 30},
		{"it had no share", redisstore.Share{Others: 99, OthersWant: 500}, 0, 1},
		{"half forgotten", redisstore.Share{Others: 99, OthersWant: 500}, time.Minute, 30},
		{"forgotten", redisstore.Share{Others: 99, OthersWant: 500}, time.Hour, 60},
	} {
		if got := (share{capacity: 60, known: c.known}).alone(c.silence); got != c.want {
			t.Errorf("%s: %d slots; want %d", c.name, got, c.want)
		}
	}
}

func TestCooldownsOutlastAnOutageWithinBounds(t *testing.T) {
	onSimulatedTime(t, redisstore.Share{}, func(t *testing.T, s *scripted, i instance) {
		s.freeze()
		i.Cooldown(admission.Cooldown{Target: "own", Model: "over by then", Until: time.Now().Add(time.Second)})
		for n := range 1000 {
			i.Cooldown(admission.Cooldown{Target: "own", Model: fmt.Sprint(n), Until: time.Now().Add(time.Minute)})
		}
		s.during(10 * time.Second)
		s.give(redisstore.Share{}, true)
		var sent []redisstore.Cooldown
		for _, report := range s.during(2 * time.Second) {
			sent = append(sent, report.Cooldowns...)
		}
		if len(sent) != mostUnsent-1 || sent[0].LeftMillis > 50_000 || sent[0].LeftMillis < 49_000 {
			t.Errorf("sent %d cooldowns: %v", len(sent), sent)
		}
	})
}

func TestTwoInstancesOnRedis(t *testing.T) {
	s, err := redisstore.New(config.Store{RedisURL: testenv.StartRedis(t).URL(), RedisPrefix: "test"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	until := func(goal string, reached func() bool) {
		t.Helper()
		for limit := time.Now().Add(30 * time.Second); !reached(); time.Sleep(5 * time.Millisecond) {
			if time.Now().After(limit) {
				t.Fatalf("gave up waiting until %s", goal)
			}
		}
	}
	a, b := startInstance(t, s), startInstance(t, s)
	until("they have met", func() bool { return a.Instances() == 2 && b.Instances() == 2 })

	_, end := a.send(12)
	until("one has every slot", func() bool { return a.inFlight() == 12 })
	until("the other has none", func() bool { return !b.router.HasRoom(request, time.Now()) })
	end()
	until("it has a share again", func() bool { return b.router.HasRoom(request, time.Now()) })

	a.Cooldown(admission.Cooldown{Target: "own", Pattern: "*", Model: "llama", Until: time.Now().Add(time.Minute)})
	other := request
	other.Model = "mistral"
	until("the other pauses that model alone", func() bool {
		return !b.router.HasRoom(request, time.Now()) && b.router.HasRoom(other, time.Now())
	})
	a.Leave()
	until("the other is alone", func() bool { return b.Instances() == 1 })
}

package replica

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

var (
	start      = time.Unix(1_700_000_000, 0)
	usualRules = Rules{Enter: 3, Dwell: 30 * time.Second, Ramp: time.Minute, ProbeInterval: 30 * time.Second}
)

const normalTime = 50 * time.Millisecond

func names(count int) (addresses []string) {
	for i := range count {
		addresses = append(addresses, fmt.Sprintf("r%03d:80", i))
	}
	return addresses
}

// rig drives a set by hand.
type rig struct {
	*Set
	t   *testing.T
	now time.Time
	// frozen names the replica that answers no probe.
	frozen  string
	changes []Change
	probes  int
}

func newRig(t *testing.T, replicas int, rules Rules) *rig {
	r := &rig{Set: new(Ledger).Bind(rules, "", start), t: t, now: start}
	r.Update(names(replicas), start)
	return r
}

func chat(conversation uint64) Request {
	return Request{Sample: Sample{API: "chat", Model: "m"}, Conversation: conversation, Stream: true, PromptTokens: 100}
}

func (r *rig) open(conversation uint64) *Call {
	return r.Begin(chat(conversation), r.now).Next(func() {}, r.now)
}

// serve answers one turn in the normal time, and returns its replica.
func (r *rig) serve(conversation uint64) string {
	c := r.open(conversation)
	r.now = r.now.Add(normalTime)
	c.Answered(r.now)
	c.Finish(Completed, r.now)
	return c.Address()
}

func (r *rig) warmUp() *rig {
	for conversation := range uint64(60) {
		r.serve(conversation)
	}
	r.pass(3 * time.Second)
	return r
}

// at starts a call at a given replica.
func (r *rig) at(address string, q Request, abandon func()) *Call {
	race := r.Begin(q, r.now)
	defer r.lock().Unlock()
	return race.start(r.ledger.servers[address], abandon, r.now)
}

func (r *rig) fail(address string, result Result) bool {
	r.now = r.now.Add(time.Millisecond)
	return r.at(address, chat(0), nil).Finish(result, r.now)
}

// pass lets time go by, with reviews and the probes that they ask for.
func (r *rig) pass(d time.Duration) {
	for end := r.now.Add(d); r.now.Before(end); {
		probes, changes := r.Review(r.now)
		r.now, r.changes, r.probes = r.now.Add(normalTime), append(r.changes, changes...), r.probes+len(probes)
		for _, p := range probes {
			if p.Address() != r.frozen {
				p.Answered(r.now)
				p.Finish(Completed, r.now)
			}
		}
	}
}

func (r *rig) want(states ...State) {
	r.t.Helper()
	var got []State
	for _, s := range r.Status(r.now) {
		got = append(got, s.State)
	}
	if !slices.Equal(got, states) {
		r.t.Fatalf("after %s the states are %v, want %v", r.now.Sub(start), got, states)
	}
}

// shareOf is the part of new conversations that a replica would get now.
func (r *rig) shareOf(address string) float64 {
	const tries = 3000
	got := 0
	for i := range uint64(tries) {
		c := r.open(1e6 + i)
		if c.Finish(Cancelled, r.now); c.Address() == address {
			got++
		}
	}
	return float64(got) / tries
}

var first, second, third = names(3)[0], names(3)[1], names(3)[2]

func TestInstancesAgreeOnAConversationsReplica(t *testing.T) {
	one, other, counts := newRig(t, 4, usualRules), newRig(t, 4, usualRules), map[string]int{}
	for conversation := range uint64(2000) {
		got := one.serve(conversation)
		if counts[got]++; got != other.serve(conversation) || got != one.serve(conversation) {
			t.Fatalf("conversation %d moved", conversation)
		}
	}
	for _, address := range names(4) {
		if counts[address] < 400 {
			t.Errorf("the spread is %v", counts)
		}
	}
}

func TestAConversationLeavesOnlyAReplicaThatIsClearlyBusier(t *testing.T) {
	r := newRig(t, 3, usualRules)
	home := r.serve(1)
	for _, address := range names(3) {
		for range 8 {
			r.at(address, chat(0), nil)
		}
	}
	var extra []*Call
	for len(extra) < 20 && r.serve(1) == home {
		extra = append(extra, r.at(home, chat(0), nil))
	}
	if len(extra) < 3 || len(extra) > 8 {
		t.Errorf("it left with %d calls more than the 8 of each sibling", len(extra))
	}
	moved := r.serve(1)
	for _, c := range extra {
		c.Finish(Cancelled, r.now)
	}
	if got := r.serve(1); got != moved {
		t.Errorf("it went to %s, but its latest turns are cached at %s", got, moved)
	}
}

func TestGaugesSteerCallsAndAddUp(t *testing.T) {
	r := newRig(t, 2, usualRules)
	if _, _, known := r.Queue(r.now); known {
		t.Error("a queue is known without a reading")
	}
	r.ReportQueue(first, 2, 4, r.now)
	r.ReportQueue(second, 0, 9, r.now)
	if waiting, running, _ := r.Queue(r.now); waiting != 0 || running != 13 || r.shareOf(first) != 0 {
		t.Errorf("with room at one: %d wait, %d run, and the full one gets %v", waiting, running, r.shareOf(first))
	}
	r.ReportQueue(second, 1, 9, r.now)
	if waiting, _, _ := r.Queue(r.now); waiting != 3 || r.shareOf(first) != 1 {
		t.Errorf("with no room: %d wait, and the less loaded gets %v", waiting, r.shareOf(first))
	}
	r.now = r.now.Add(gaugeMemory)
	if _, _, known := r.Queue(r.now); known || r.shareOf(first) > 0.6 {
		t.Error("stale readings still count")
	}
}

func TestANewReplicaRampsInAndTakesNoConversationAway(t *testing.T) {
	r := newRig(t, 2, usualRules)
	r.want(Serving, Serving)
	var homes []string
	for conversation := range uint64(100) {
		homes = append(homes, r.serve(conversation))
	}
	r.Update(names(3), r.now)
	r.want(Serving, Serving, Ramping)
	for _, want := range []float64{0.1 / 2.1, 0.5 / 2.5, 1.0 / 3} {
		if got := r.shareOf(third); got < want-0.03 || got > want+0.03 {
			t.Errorf("its share is %.2f, want %.2f", got, want)
		}
		r.now = r.now.Add(usualRules.Ramp / 2)
	}
	for conversation, home := range homes {
		if r.serve(uint64(conversation)) != home {
			t.Fatalf("conversation %d lost its replica", conversation)
		}
	}
}

func TestAFailingReplicaGoesAsideAloneAndReturnsAfterAProbe(t *testing.T) {
	r := newRig(t, 3, usualRules).warmUp()
	for _, dwell := range []time.Duration{30 * time.Second, time.Minute} {
		r.fail(first, Failed)
		r.fail(first, Failed)
		if r.shareOf(first) == 0 {
			t.Fatal("two failures set it aside")
		}
		r.fail(first, Failed)
		r.pass(dwell - time.Second)
		r.want(Aside, Serving, Serving)
		if r.shareOf(first) != 0 {
			t.Error("it gets calls while it is aside")
		}
		r.pass(2 * time.Second)
		r.want(Ramping, Serving, Serving)
	}
	if len(r.changes) != 4 || r.changes[0].Reason != "3 calls in a row failed" || r.changes[1].Aside {
		t.Errorf("the changes are %+v", r.changes)
	}
}

func TestAReplicaStaysAsideWhileItAnswersNoProbe(t *testing.T) {
	r := newRig(t, 3, usualRules).warmUp()
	r.frozen = first
	r.fail(first, Unreachable)
	r.pass(5 * time.Minute)
	r.want(Aside, Serving, Serving)
}

func TestWithoutProbesAReplicaReturnsByTime(t *testing.T) {
	rules := usualRules
	rules.ProbeInterval = 0
	r := newRig(t, 3, rules).warmUp()
	r.fail(first, Unreachable)
	r.pass(rules.Dwell + time.Second)
	r.want(Ramping, Serving, Serving)
	if r.probes != 0 {
		t.Errorf("%d probes were sent", r.probes)
	}
}

func TestAFaultThatAllShareIsTheTargets(t *testing.T) {
	r := newRig(t, 3, usualRules).warmUp()
	if !r.fail(first, Failed) {
		t.Error("the first failure is not its replica's alone")
	}
	r.fail(second, Failed)
	r.fail(third, Failed)
	for range 5 {
		for _, address := range names(3) {
			if r.fail(address, Failed) {
				t.Fatal("a shared fault is put down to one replica")
			}
		}
	}
	r.want(Serving, Serving, Serving)
}

func TestARollingRestartDoesNotWaitOutTheDwell(t *testing.T) {
	r := newRig(t, 3, usualRules).warmUp()
	r.fail(first, Unreachable)
	r.pass(5 * time.Second)
	r.fail(second, Unreachable)
	r.pass(time.Second)
	r.want(Ramping, Aside, Serving)
}

func TestAnAttemptTriesThreeReplicasUnlessItLooksForState(t *testing.T) {
	for result, want := range map[Result]int{Failed: mostCalls, Missing: 6} {
		r, q := newRig(t, 6, usualRules), chat(1)
		q.NamesState = true
		race, tried := r.Begin(q, r.now), map[string]bool{}
		for c := race.Next(nil, r.now); c != nil; c = race.Next(nil, r.now) {
			tried[c.Address()] = true
			c.Finish(result, r.now)
		}
		if len(tried) != want || len(race.calls) != want {
			t.Errorf("result %d: %d calls to %v, want %d", result, len(race.calls), tried, want)
		}
	}
}

func TestAnOverdueCallGetsABackupAndItsReplicaNoMore(t *testing.T) {
	r := newRig(t, 3, usualRules)
	if c := r.at(first, chat(0), nil); !c.Due().IsZero() || c.Finish(Cancelled, r.now) {
		t.Error("a call is due with no evidence")
	}
	r.warmUp()
	r.frozen = first
	slow := r.at(first, chat(0), nil)
	if wait := slow.Due().Sub(r.now); wait != leastOverdue {
		t.Errorf("it is due after %s", wait)
	}
	r.now = slow.Due()
	backup := slow.Overdue(nil, r.now)
	if backup == nil || backup.Address() == first {
		t.Fatal("no sibling backs it up")
	}
	backup.Answered(r.now)
	slow.Finish(Cancelled, r.now)
	backup.Finish(Completed, r.now)
	r.pass(10 * time.Second)
	r.want(Suspect, Serving, Serving)
	if r.shareOf(first) != 0 || r.serve(0) != backup.Address() {
		t.Error("calls still go to the silent replica")
	}
}

func TestASlowReplicaThatAnswersProbesGoesAside(t *testing.T) {
	r := newRig(t, 3, usualRules).warmUp()
	for range usualRules.Enter {
		r.want(Serving, Serving, Serving)
		slow := r.at(first, chat(0), nil)
		r.now = slow.Due()
		backup := slow.Overdue(nil, r.now)
		backup.Answered(r.now)
		slow.Finish(Cancelled, r.now)
		backup.Finish(Completed, r.now)
		r.pass(3 * time.Second)
	}
	r.want(Aside, Serving, Serving)
}

func TestBackupsAreBounded(t *testing.T) {
	r, backups := newRig(t, 3, usualRules).warmUp(), 0
	alone := chat(0)
	alone.NoBackup = true
	if c := r.at(first, alone, nil); c.Overdue(nil, r.now) != nil || c.Finish(Cancelled, r.now) {
		t.Error("a call that must not run twice got a backup")
	}
	for range 1000 {
		c := r.at(first, chat(0), nil)
		r.now = c.Due()
		if backup := c.Overdue(nil, r.now); backup != nil {
			backup.Finish(Cancelled, r.now)
			backups++
		}
		c.Finish(Cancelled, r.now)
	}
	if backups < 50 || backups > 120 {
		t.Errorf("1000 overdue calls got %d backups", backups)
	}
}

// stream begins an answer that then pauses, and returns where its abandonment is noted.
func (r *rig) stream(address string, rescuable bool) (abandonedAfter *time.Duration) {
	abandonedAfter, began := new(time.Duration), r.now
	c := r.at(address, chat(0), func() { *abandonedAfter = r.now.Sub(began) })
	c.Answered(r.now)
	c.Progress().Advance(1, false, r.now)
	c.Progress().Await(r.now)
	c.Progress().SetRescuable(rescuable)
	return abandonedAfter
}

func TestAFrozenReplicasAnswersAreMovedIfTheyCanBe(t *testing.T) {
	r := newRig(t, 3, usualRules).warmUp()
	r.frozen = first
	r.stream(first, true)
	rescued, stuck, thinking := r.stream(first, true), r.stream(first, false), r.stream(second, true)
	r.pass(30 * time.Second)
	r.want(Aside, Serving, Serving)
	if *rescued == 0 || *rescued > 2*time.Second || *stuck < 25*time.Second || *thinking != 0 {
		t.Errorf("abandoned after: %s with a rescue, %s without, and %s at a replica that answers probes", *rescued, *stuck, *thinking)
	}
}

func TestALongCallIsMovedOnlyFromADeadReplica(t *testing.T) {
	r, q := newRig(t, 3, usualRules).warmUp(), chat(0)
	q.Stream, q.MaxOutput, r.frozen = false, 50, first
	var moved []string
	for _, address := range names(3) {
		r.at(address, q, func() { moved = append(moved, address) })
	}
	r.pass(9 * time.Second)
	if r.pass(time.Minute); !slices.Equal(moved, []string{first}) {
		t.Errorf("calls were moved from %v", moved)
	}
}

func TestCallsLeaveASilentReplicaThatHasLeftTheList(t *testing.T) {
	r := newRig(t, 3, usualRules).warmUp()
	abandoned := r.stream(first, true)
	r.Update(names(3)[1:], r.now)
	probes := r.probes
	if r.pass(10 * time.Second); *abandoned == 0 || r.probes != probes {
		t.Errorf("abandoned after %s, with %d probes", *abandoned, r.probes-probes)
	}
}

func TestAReloadKeepsWhatIsKnownAndARejectedOneChangesNothing(t *testing.T) {
	r := newRig(t, 3, usualRules).warmUp()
	r.fail(first, Unreachable)
	rejected := r.ledger.Bind(usualRules, "other", r.now)
	rejected.Update([]string{"elsewhere:80"}, r.now)
	rejected.Close()
	r.want(Aside, Serving, Serving)

	old := r.Set
	r.Set = r.ledger.Bind(usualRules, "", r.now)
	old.Close()
	r.Update(nil, r.now)
	r.want(Aside, Serving, Serving)
	if old.Begin(chat(1), r.now).Next(nil, r.now) == nil {
		t.Error("a request that outlived its configuration has no replica")
	}
}

func TestTheListAndTheConversationsAreBounded(t *testing.T) {
	r := newRig(t, 2, usualRules)
	for conversation := range uint64(3 * homesKept) {
		r.ledger.homes.keep(conversation, 1)
	}
	if h := r.ledger.homes; len(h.recent)+len(h.older) > 2*homesKept || h.find(2*homesKept) == 0 {
		t.Errorf("%d and %d conversations are kept", len(h.recent), len(h.older))
	}
	if leftOut := r.Update(names(Most+5), r.now); leftOut != 5 || r.Len() != Most {
		t.Errorf("%d are used, and %d left out", r.Len(), leftOut)
	}
}

func TestAnyHistoryLeavesAReplicaToTryAndNothingBehind(t *testing.T) {
	for seed := range uint64(30) {
		r, random := newRig(t, 4, usualRules), rand.New(rand.NewPCG(seed, 1))
		var open []*Call
		for range 500 {
			switch pick := random.IntN(10); {
			case pick == 0:
				r.Update(names(8)[random.IntN(4):4+random.IntN(4)], r.now)
			case pick == 1:
				r.frozen = names(8)[random.IntN(8)]
				r.pass(time.Duration(random.IntN(3000)) * time.Millisecond)
			case pick < 6 || len(open) == 0:
				c := r.open(random.Uint64N(20))
				if c == nil || !slices.Contains(r.members, c.server) {
					t.Fatalf("seed %d: no listed replica was chosen", seed)
				}
				open = append(open, c)
			default:
				result := Completed + Result(random.IntN(int(TimedOut)))
				if result == Completed {
					open[0].Answered(r.now)
				}
				open[0].Finish(result, r.now)
				open = open[1:]
			}
		}
		for _, c := range open {
			c.Finish(Cancelled, r.now)
		}
		r.Close()
		if r.Review(r.now); len(r.ledger.servers)+len(r.ledger.lists) > 0 {
			t.Fatalf("seed %d: left behind %v", seed, r.ledger.servers)
		}
	}
}

package qualify

import (
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// server makes up the samples that a test of it would gather, on simulated time.
type server struct {
	// slots is 0 for no queue. Beyond batch requests at once, if that is set, streams share its speed.
	slots, batch         int
	firstToken, streamed time.Duration
	// spread varies the server's times, and lag is the most by which the reader is late to see each moment.
	spread float64
	lag    time.Duration
}

func (v server) step(level int, random *rand.Rand) *step {
	vary := func(d time.Duration) time.Duration {
		return time.Duration(float64(d) * math.Exp(v.spread*random.NormFloat64()))
	}
	seen := func(at time.Time) time.Time { return at.Add(time.Duration(random.Float64() * float64(v.lag))) }
	s, streamed := &step{level: level}, v.streamed
	if v.batch > 0 && level > v.batch {
		streamed = streamed * time.Duration(level) / time.Duration(v.batch)
	}
	earliest := func(times []time.Time) int { return slices.Index(times, slices.MinFunc(times, time.Time.Compare)) }
	for round := range roundsAt(level) {
		start, done := epoch.Add(time.Duration(round)*time.Hour), epoch.Add(1000*time.Hour)
		ready, sent := slices.Repeat([]time.Time{start}, level), make([]int, level)
		free := slices.Repeat([]time.Time{start}, level)
		if v.slots > 0 {
			free = free[:min(v.slots, level)]
		}
		for range level * len(kinds) {
			caller, slot := earliest(ready), earliest(free)
			first := slices.MaxFunc([]time.Time{ready[caller], free[slot]}, time.Time.Compare).Add(vary(v.firstToken))
			free[slot] = first.Add(vary(streamed))
			got := sample{kind: kinds[sent[caller]], sent: ready[caller], firstToken: seen(first), ended: seen(free[slot])}
			got.outcome = admission.Outcome{Result: admission.Completed, Streaming: got.streaming(), LongestGap: got.streaming() / 10, OutputTokens: 10}
			s.answered, ready[caller] = append(s.answered, got), got.ended
			sent[caller]++
			if sent[caller] == len(kinds) {
				ready[caller] = done
			}
		}
	}
	return s
}

// test follows a plan as Run does.
func (v server) test(plan *Plan, seed uint64) *Report {
	random, j := rand.New(rand.NewPCG(seed, 0)), judge{Plan: plan}
	var steps []*step
	for _, level := range plan.Levels {
		s := v.step(level, random)
		fitting, err := j.fitting(s)
		if err != nil {
			panic(err)
		}
		s.fitting = fitting
		steps = append(steps, s)
		if settled(steps) {
			break
		}
	}
	return j.report(steps, Spent{})
}

func simulatedPlan(t *testing.T, members, classes string, concurrency int, rates Rates) *Plan {
	t.Helper()
	target := loadTarget(t, configFor("http://127.0.0.1:1/v1", members, classes), Choice{})
	return planFor(t, target, Limits{ample.Requests, ample.Tokens, concurrency}, rates)
}

const ms = time.Millisecond

func TestFindingsHoldUnderNoise(t *testing.T) {
	plan := simulatedPlan(t, "", patient, 128, Rates{})
	for name, c := range map[string]struct {
		server
		want Finding
	}{
		"one slot":             {server{slots: 1, firstToken: 100 * ms, streamed: time.Second, spread: 0.3, lag: 150 * ms}, Finding{Limit: Slots, Capacity: 1}},
		"a late reader":        {server{slots: 6, firstToken: ms, streamed: time.Second, lag: 150 * ms}, Finding{Limit: Slots, Capacity: 6}},
		"many slots":           {server{slots: 48, firstToken: 50 * ms, streamed: 2 * time.Second, spread: 0.2, lag: 20 * ms}, Finding{Limit: Slots, Capacity: 48}},
		"slow prefill":         {server{slots: 4, firstToken: 2 * time.Second, streamed: time.Second, spread: 0.05}, Finding{Limit: Slots, Capacity: 4}},
		"batching":             {server{batch: 16, firstToken: 100 * ms, streamed: time.Second, spread: 0.1}, Finding{Limit: Slowdown, Capacity: 16}},
		"no limit":             {server{firstToken: 300 * ms, streamed: time.Second, spread: 0.3, lag: 100 * ms}, Finding{Limit: NotFound}},
		"slow to start":        {server{firstToken: 2 * time.Second, streamed: 50 * ms, spread: 0.5}, Finding{Limit: NotFound}},
		"slots past the limit": {server{slots: 80, firstToken: 50 * ms, streamed: time.Second, spread: 0.1}, Finding{Limit: NotFound}},
	} {
		for seed := range uint64(20) {
			if got := c.test(plan, seed).Finding; got.Limit != c.want.Limit || got.Capacity != c.want.Capacity {
				t.Errorf("%s, seed %d: found %+v", name, seed, got)
			}
		}
	}
}

func TestAnObjectiveBoundsAServerWithoutSlots(t *testing.T) {
	batching := server{batch: 4, firstToken: 100 * ms, streamed: time.Second}
	if got := batching.test(simulatedPlan(t, "", `"default":{"total":{"p95":"500ms"}}`, 128, Rates{}), 0); got.Finding.Limit != TooSlow || len(got.Steps) != 2 {
		t.Errorf("never in time: found %+v in %d steps", got.Finding, len(got.Steps))
	}
	// With a long first token, throughput goes on growing well past the batch.
	batching.firstToken = 5 * time.Second
	got := batching.test(simulatedPlan(t, "", patient+`,"chat":{"token_gap":{"p95":"300ms"}}`, 128, Rates{}), 0).Finding
	if got.Limit != Slowdown || got.Capacity != 8 || !strings.Contains(got.Reason, "class chat") {
		t.Errorf("found %+v", got)
	}
}

func TestClassVerdicts(t *testing.T) {
	const chat = `"chat":{"priority":100,"ttft":{"p95":"800ms"}}`
	// Its eight slots serve about seven requests a second.
	eight := server{slots: 8, firstToken: 100 * ms, streamed: time.Second, spread: 0.1}
	unlimited := server{firstToken: 100 * ms, streamed: time.Second, spread: 0.1}
	type verdicts map[string]Verdict
	for name, c := range map[string]struct {
		server
		members, classes string
		rates            Rates
		want             verdicts
		reason           string
	}{
		"no rate":        {eight, "", chat, Rates{}, verdicts{"chat": Admitted, "default": Admitted}, "fits 800ms"},
		"a light load":   {eight, "", chat, Rates{Overall: 3}, verdicts{"chat": Admitted, "default": Admitted}, "with 8 slots"},
		"too much load":  {eight, "", chat, Rates{Overall: 12}, verdicts{"chat": Refused, "default": Refused}, "late or turned away"},
		"priorities":     {eight, "", chat, Rates{ByClass: map[string]float64{"chat": 2, "default": 10}}, verdicts{"chat": Admitted, "default": Refused}, ""},
		"untested load":  {unlimited, "", chat, Rates{Overall: 500}, verdicts{"chat": Unknown}, "more than the 32 at once"},
		"too slow":       {eight, "", `"chat":{"ttft":{"p95":"90ms"}}`, Rates{Overall: 1}, verdicts{"chat": Refused, "default": Admitted}, "tail gate: ttft p95"},
		"client network": {eight, "", `"chat":{"ttft":{"p95":"800ms"},"client_network":"750ms"}`, Rates{}, verdicts{"chat": Refused}, "client network"},
		"another region": {eight, `,"region":"away"`, `"chat":{"cross_region":"deny"}`, Rates{}, verdicts{"chat": Refused, "default": Admitted}, "policy gate"},
		"only for spill": {eight, `,"use_on":["full"]`, chat, Rates{}, verdicts{"chat": Refused}, "use_on"},
	} {
		classes := c.test(simulatedPlan(t, c.members, c.classes, 32, c.rates), 1).Classes
		if len(classes) != 2 {
			t.Fatalf("%s: classes %+v", name, classes)
		}
		for _, class := range classes {
			if want, stated := c.want[class.Name]; stated && class.Verdict != want || class.Name == "chat" && !strings.Contains(class.Reason, c.reason) {
				t.Errorf("%s: class %s is %s: %s", name, class.Name, class.Verdict, class.Reason)
			}
		}
	}
}

func TestABudgetAddsUpToItsObjective(t *testing.T) {
	plan := simulatedPlan(t, "", `"default":{"total":{"p95":"3s"},"client_network":"100ms"}`, 1, Rates{})
	s := server{firstToken: 300 * ms, streamed: time.Second, spread: 0.1}.step(1, rand.New(rand.NewPCG(1, 0)))
	b := judge{plan, admission.Link{RoundTrip: 80 * ms}}.report([]*step{s}, Spent{}).Classes[0].Budget
	if sum := b.Network + b.QueueAndPrefill + b.Streaming + b.Reserve + b.ClientNetwork + b.Spare; math.Abs(float64(sum)-3000) > 0.01 || b.Network != 80 || b.Samples != leastSamples {
		t.Errorf("%+v adds up to %s", b, sum)
	}
}

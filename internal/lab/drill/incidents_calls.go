package drill

import (
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// usually gives an incident's own settings: no objective, and no wait for the return.
func usually(rate float64, answer, length time.Duration) *Settings {
	s := DefaultSettings()
	s.Metric, s.Rate, s.Answer, s.Incident, s.Recovery = NoMetric, rate, answer, length, 0
	s.Calm = 20 * time.Second
	return &s
}

func (s *Settings) bounding(metric Metric, objective time.Duration) *Settings {
	s.Metric, s.Objective = metric, objective
	return s
}

func (s *Settings) fromTheStart() *Settings {
	s.Calm = 0
	return s
}

// callIncidents strike long answers, calls that are not streamed, embeddings and reasoning.
func callIncidents() []Incident {
	const (
		second, minute = time.Second, time.Minute
		long, brief    = 6 * second, 350 * time.Millisecond
		thought        = 13 * second
	)
	freeze, die := sim.Fault{Kind: sim.Freeze}, sim.Fault{Kind: sim.Refuse}
	rejection := sim.Fault{Kind: sim.Status, Status: http.StatusBadRequest}
	wideTails := usually(40, second, 15*second).bounding(FirstToken, 800*time.Millisecond)
	wideTails.FirstToken = 200 * time.Millisecond

	return []Incident{
		{Name: "freeze", Summary: "local freezes under answers of 6s", usual: usually(10, long, 30*second), local: freeze},
		{Name: "die", Summary: "local dies under answers of 6s", usual: usually(10, long, 30*second), local: die},
		{Name: "die-fallback-restarts", Summary: "the same, and the nearer fallback starts an answer again when asked to continue it",
			usual: usually(10, long, 30*second), local: die, nearRestarts: true},
		{Name: "freeze-only-answer", Summary: "local freezes under its only answer, which no target can continue",
			usual: usually(1, long, minute), local: freeze, onlyCall: underWay, targetLine: "resume off"},
		{Name: "pause", Summary: "the only answer pauses for 25s on a server that is well", usual: usually(1, long, 30*second),
			local: sim.Fault{Kind: sim.Pause, AfterTokens: 30, Delay: 25 * second, SpareTiny: true}, onlyCall: atOnset},
		{Name: "slow-tokens", Summary: "local begins on time, then sends five tokens a second; total p95 2s",
			usual: usually(40, second, 15*second).bounding(Total, 2*second), local: sim.Fault{Kind: sim.Drag, Delay: second / 5}},
		{Name: "wide-tails-stall", Summary: "every region has a median of 220ms and a p95 of 590ms, and local stalls",
			usual: wideTails, local: sim.Fault{Kind: sim.Stall}, spread: 0.64},

		{Name: "plain-none", Summary: "calls are not streamed, and nothing goes wrong", usual: usually(40, brief, 30*second), calls: plainChat},
		{Name: "plain-freeze-objective", Summary: "calls are not streamed and local freezes; total p95 2s",
			usual: usually(40, brief, 15*second).bounding(Total, 2*second), calls: plainChat, local: freeze},
		{Name: "plain-freeze", Summary: "the same with no objective", usual: usually(40, brief, 30*second), calls: plainChat, local: freeze},
		{Name: "plain-hang-probes-pass", Summary: "calls are not streamed and hang at local, but its probes pass",
			usual: usually(10, brief, 90*second), calls: plainChat, local: sim.Fault{Kind: sim.Hang, SpareTiny: true}},
		{Name: "embeddings-freeze", Summary: "local freezes under embeddings", usual: usually(40, 0, 30*second), calls: embedding, local: freeze},

		{Name: "freeze-use-on-failure", Summary: "local freezes, and the fallbacks are only for failures",
			usual: usually(10, second, minute), local: freeze, fallbackLine: "use_on failure"},
		{Name: "freeze-degrade-model", Summary: "local freezes, and the fallbacks have only the smaller model of a degraded step",
			usual: usually(10, second, minute), local: freeze, smallerFallbacks: true},

		{Name: "thinking", Summary: "every region thinks for 13s, in an opened block with pings; the fallbacks are a paid tier",
			usual: usually(2, 2*second, minute).fromTheStart(), calls: streamedMessages, think: thought, fallbackLine: "tier 1"},
		{Name: "thinking-silent", Summary: "the same in silence, on the chat API",
			usual: usually(2, 2*second, minute).fromTheStart(), think: thought, fallbackLine: "tier 1"},
		{Name: "thinking-past-stall-timeout", Summary: "one call thinks with pings for 13s, under stall_timeout 5s",
			usual: usually(1, second, 20*second), calls: streamedMessages, think: thought, onlyCall: atOnset, classLine: "stall_timeout 5s"},
		{Name: "idle-hop", Summary: "one call thinks for 70s, behind a hop that drops connections idle for 60s",
			usual: usually(1, second, 90*second).fromTheStart(), calls: streamedMessages, think: 70 * second, onlyCall: atOnset, idleLimit: minute},
		{Name: "idle-hop-hold", Summary: "one answer of 70s is held back by midstream hold, behind the same hop",
			usual: usually(1, 70*second, 90*second).fromTheStart(), onlyCall: atOnset, idleLimit: minute, classLine: "midstream hold"},

		{Name: "odd-rejection", Summary: "local rejects everything with a 400 in unknown words", usual: usually(2, second, 15*second), local: rejection},
		{Name: "odd-rejection-unprobed", Summary: "the same with no probes",
			usual: usually(2, second, 15*second), local: rejection, targetLine: "probe {\nwhen never\n}"},
		{Name: "bad-caller", Summary: "local is well, and every other request deserves its 400", usual: usually(10, second, 15*second), badEvery: 2},
		{Name: "one-model-broken", Summary: "under model *, local answers 500 for one model of four", usual: usually(20, second, 30*second),
			local: sim.Fault{Kind: sim.Status, Status: http.StatusInternalServerError, Model: Model}, otherModels: []string{"second", "third", "fourth"}},
		{Name: "reasoning-holder-down", Summary: "histories hold reasoning that only local accepts, and local answers 503",
			usual: usually(5, second, 30*second), calls: streamedMessages, signs: true,
			local: sim.Fault{Kind: sim.Status, Status: http.StatusServiceUnavailable}},
	}
}

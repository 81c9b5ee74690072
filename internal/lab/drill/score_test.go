package drill

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

func want[T comparable](t *testing.T, what string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %v, want %v", what, got, expected)
	}
}

func show(value *float64) string {
	if value == nil {
		return "nil"
	}
	return strconv.FormatFloat(*value, 'f', -1, 64)
}

func TestScoreJoinsClientsAndRegions(t *testing.T) {
	s := DefaultSettings()
	book, start := newLedger(s), time.Unix(1000, 0)
	book.begin(start)
	call := func(due time.Duration, outcome Outcome, tried ...string) {
		number := book.open(due)
		for _, region := range tried {
			book.observe(sim.Arrival{Time: start.Add(due), Region: region, User: userPrefix + strconv.Itoa(number)})
		}
		book.close(number, outcome)
	}
	answered := func(region string, firstToken time.Duration, reportedAttempts int) Outcome {
		return Outcome{Answered: true, Complete: true, Region: region, FirstToken: firstToken, Attempts: reportedAttempts}
	}

	call(s.Calm-1, Outcome{}, LocalRegion) // too early to count
	call(s.Calm, answered(LocalRegion, s.Objective, 1), LocalRegion)
	call(s.Calm, answered(NearRegion, s.Objective+time.Millisecond, 1), LocalRegion, NearRegion) // late; the proxy understates
	call(s.Calm, answered(NearRegion, 300*time.Millisecond, 2), NearRegion)                      // refused first
	call(s.Calm, Outcome{Answered: true, Region: LocalRegion, FirstToken: time.Millisecond}, LocalRegion)
	call(s.Calm, Outcome{}, LocalRegion)
	call(s.incidentEnd(), Outcome{}, LocalRegion) // too late to count
	for _, probe := range []string{"", "1", userPrefix + "99", userPrefix + "-1"} {
		book.observe(sim.Arrival{Time: start, Region: FarRegion, User: probe})
	}

	got := book.result()
	want(t, "requests", got.Requests, 5)
	want(t, "missed", got.MissedPercent, 60)
	want(t, "attempts", got.AttemptsPerRequest, 1.4)
	want(t, "local", got.LocalPercent, 20)
	want(t, "p50", show(got.P50Millis), "800")
	want(t, "p95", show(got.P95Millis), "nil")
	want(t, "first attempts at the nearer region", book.routes.counts[NearRegion], 1)
}

func TestRouteWatch(t *testing.T) {
	regions := map[rune]string{'L': LocalRegion, 'N': NearRegion, 'F': FarRegion}
	times := strings.Repeat
	const tenth = 100 * time.Millisecond
	for _, tc := range []struct {
		name, attempts string
		gap, end       time.Duration
		changes        int
		home           string
	}{
		{"never left", times("L", 40), tenth, time.Second, 0, "0"},
		{"a short burst", times("L", 20) + times("N", 3) + times("L", 20), tenth, time.Second, 0, "0"},
		{"left for good", times("L", 10) + times("N", 30), tenth, 2 * time.Second, 1, "nil"},
		{"left and returned", times("L", 10) + times("N", 20) + times("L", 20), tenth, 2 * time.Second, 2, "1.6"},
		{"a return that did not last", times(times("N", 10)+times("L", 10), 2), tenth, time.Second, 4, "2.6"},
		{"between fallbacks", times("N", 10) + times("F", 10), tenth, time.Second, 2, "nil"},
		{"split evenly abroad", times("L", 10) + times("NF", 20), tenth, 2 * time.Second, 0, "nil"},
		{"slow traffic, five of eight", times("L", 8) + times("N", 5), 5 * time.Second, time.Second, 0, "nil"},
		{"slow traffic, six of eight", times("L", 8) + times("N", 6), 5 * time.Second, time.Second, 1, "nil"},
		{"fewer than eight", times("N", 7), tenth, 0, 0, "nil"},
		{"nothing sent since the end", times("L", 10), tenth, time.Minute, 0, "nil"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			watch := newRouteWatch()
			for i, letter := range tc.attempts {
				watch.add(time.Duration(i)*tc.gap, regions[letter])
			}
			got := score(Settings{Incident: tc.end}, nil, watch)
			want(t, "changes", got.RouteChanges, tc.changes)
			want(t, "home", show(got.HomeSeconds), tc.home)
		})
	}
}

func TestOnlyAWholeAnswerIsComplete(t *testing.T) {
	token := func(text string) string {
		return `data: {"id":"chatcmpl-eu-west-7","choices":[{"delta":{"content":"` + text + `"}}]}` + "\n\n"
	}
	const (
		finish  = `data: {"choices":[{"delta":{},"finish_reason":"length"}]}` + "\n\n"
		failure = `data: {"error":{"message":"no"}}` + "\n\n"
		done    = "data: [DONE]\n\n"
	)
	words := strings.SplitAfter(sim.Prose(2)[1:], " ")
	first, second := token(" "+strings.TrimSpace(words[0])), token(" "+words[1])
	preamble, text := token("")+": ping\n\n", first+second

	for name, tc := range map[string]struct {
		stream                      string
		answered, complete, garbled bool
	}{
		"whole":           {preamble + text + finish + done, true, true, false},
		"no token":        {preamble + failure + done, false, false, false},
		"cut":             {preamble + text, true, false, false},
		"invented ending": {first + finish + done, true, false, true},
		"said twice":      {first + text + finish + done, true, false, true},
		"opening twice":   {first + first + failure + done, true, false, true},
		"late error":      {text + finish + failure + done, true, false, false},
	} {
		got := (&reading{clock: ticking(time.Second)}).read(streamedChat, strings.NewReader(tc.stream), Call{OutputTokens: 2})
		want(t, name, [3]bool{got.Answered, got.Complete, got.Garbled}, [3]bool{tc.answered, tc.complete, tc.garbled})
	}

	got := (&reading{clock: ticking(time.Second, 5*time.Second, time.Second)}).read(streamedChat, strings.NewReader(text+finish+done), Call{OutputTokens: 2})
	want(t, "outcome", got, Outcome{
		Answered: true, Complete: true, Region: NearRegion, FirstToken: time.Second, LongestPause: 5 * time.Second, Took: 7 * time.Second,
	})
}

// ticking is a clock that moves on by each of the steps in turn.
func ticking(steps ...time.Duration) func() time.Duration {
	var now time.Duration
	readings := 0
	return func() time.Duration {
		now += steps[readings%len(steps)]
		readings++
		return now
	}
}

func TestAnswersUnderWayAtTheOnsetCount(t *testing.T) {
	s := DefaultSettings()
	s.Metric, s.Objective = Total, 5*time.Second
	before := s.Calm - time.Second
	got := score(s, []entry{
		{due: before, Outcome: Outcome{Took: time.Second}}, // ended in time to be left out
		{due: before, arrived: 2, Outcome: Outcome{Answered: true, Complete: true, Took: 6 * time.Second, LongestPause: 3 * time.Second}},
		{due: before, Outcome: Outcome{Answered: true, Garbled: true, Took: 2 * time.Second}},
		{due: s.Calm, Outcome: Outcome{Took: 4 * time.Second}},
		{due: s.Calm, Outcome: Outcome{Answered: true, Complete: true, FirstToken: 2 * time.Second, Took: 5 * time.Second, Degraded: "model"}},
	}, newRouteWatch())
	want(t, "counts", [7]int{got.Requests, got.UnderWay, got.Missed, got.Lost, got.Garbled, got.Degraded, got.EarlyRepeats}, [7]int{4, 2, 3, 2, 1, 1, 1})
	want(t, "longest wait", got.LongestWaitSeconds, 4)
	want(t, "longest pause", got.LongestPauseSeconds, 3)
}

package sim

import (
	"bufio"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"
)

const chatText = "choices.0.delta.content"

func TestStatusFault(t *testing.T) {
	region := start(t, Options{})
	region.setFault(Fault{Kind: Status, Status: http.StatusTooManyRequests, RetryAfter: "2"})
	got := region.call(chatPath, streamBody)
	want(t, "status", got.status, http.StatusTooManyRequests)
	want(t, "Retry-After", got.header.Get("Retry-After"), "2")
	want(t, "code", got.join("error.code"), "rate_limit_exceeded")
	want(t, "health", region.call("/health", "").status, http.StatusOK)

	region.setFault(Fault{})
	want(t, "healed", region.call(chatPath, streamBody).join(chatText), Recite(5))
}

func TestRefuseBreaksStreamsAndReopensOnTheSamePort(t *testing.T) {
	region := start(t, Options{FirstToken: time.Hour, IgnoreCancel: true})
	stream := region.open()
	region.setFault(Fault{Kind: Refuse})
	if _, err := io.ReadAll(stream); err == nil {
		t.Error("the open stream ended cleanly")
	}
	if region.call("/health", "").err == nil {
		t.Error("a connection was accepted")
	}
	want(t, "running", region.Counters().Running, 0)

	region.setFault(Fault{})
	want(t, "reopened", region.call("/health", "").status, http.StatusOK)
}

func TestStallSendsOnlyPings(t *testing.T) {
	region := start(t, Options{PingInterval: time.Millisecond})
	region.setFault(Fault{Kind: Stall})
	stream := region.open()
	lines := bufio.NewScanner(stream)
	var got []string
	for len(got) < 4 && lines.Scan() {
		if lines.Text() != "" {
			got = append(got, lines.Text())
		}
	}
	if len(got) != 4 || !strings.Contains(got[0], `"role":"assistant"`) || !slices.Equal(got[1:], []string{": ping", ": ping", ": ping"}) {
		t.Errorf("got %q", got)
	}
	want(t, "close", stream.Close(), nil)
	region.await(func(c Counters) bool { return c.Cancelled == 1 })
}

func TestStreamErrorComesBeforeAnyToken(t *testing.T) {
	region := start(t, Options{})
	region.setFault(Fault{Kind: StreamError})
	for _, path := range []string{chatPath, "/v1/completions", "/v1/responses", "/v1/messages", "/v1/embeddings"} {
		got := region.call(path, streamBody)
		want(t, path+" status", got.status, http.StatusOK)
		want(t, path+" error", got.join("error.message"), overloadedMessage)
		want(t, path+" has a token", strings.Contains(got.body, "alpha"), false)
	}
}

func TestCuts(t *testing.T) {
	for _, tc := range []struct {
		name                string
		kind                FaultKind
		broken, wholeEvents bool
	}{
		{"clean", CutClean, false, true},
		{"mid-event", CutMidEvent, false, false},
		{"reset", CutReset, true, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			region := start(t, Options{})
			region.setFault(Fault{Kind: tc.kind, AfterTokens: 2})
			got := region.call(chatPath, streamBody)
			want(t, "read failed", got.err != nil, tc.broken)
			want(t, "finish reason", got.join("choices.0.finish_reason"), "")
			want(t, "completed", region.Counters().Completed, 0)
			if !tc.broken { // some systems discard unread data on a reset
				want(t, "text", got.join(chatText), Recite(2))
				want(t, "ends on an event", strings.HasSuffix(got.body, "\n\n"), tc.wholeEvents)
			}
		})
	}
}

func TestLateSparesOnlyTinyPrompts(t *testing.T) {
	region := start(t, Options{FirstToken: time.Second})
	region.setFault(Fault{Kind: Late, Delay: time.Minute, SpareTiny: true})
	_, tiny := region.draw(request{prompt: strings.Repeat("x", TinyPrompt-1)})
	_, ordinary := region.draw(request{prompt: strings.Repeat("x", TinyPrompt)})
	want(t, "tiny", tiny, time.Second)
	want(t, "ordinary", ordinary, time.Minute+time.Second)
}

func TestDrawsAreSeededAndFollowTheirDistributions(t *testing.T) {
	const n = 10000
	sample := func(seed uint64) (times []time.Duration, faults int) {
		region := start(t, Options{Seed: seed, FirstToken: time.Second, Spread: 0.25})
		region.setFault(Fault{Kind: Stall, Share: 0.25})
		for range n {
			fault, firstToken := region.draw(request{})
			times = append(times, firstToken)
			if fault.Kind == Stall {
				faults++
			}
		}
		return times, faults
	}
	times, faults := sample(1)
	again, _ := sample(1)
	other, _ := sample(2)
	want(t, "same seed repeats", slices.Equal(times, again), true)
	want(t, "other seed repeats", slices.Equal(times, other), false)

	slices.Sort(times)
	want(t, "median", times[n/2].Round(100*time.Millisecond), time.Second)
	want(t, "p95", times[n*95/100].Round(100*time.Millisecond), 1500*time.Millisecond)
	if faults < n*23/100 || faults > n*27/100 {
		t.Errorf("%d of %d requests drew the fault, want a quarter", faults, n)
	}
}

func TestImpossibleFaultsAreRefused(t *testing.T) {
	region := start(t, Options{})
	for _, fault := range []Fault{{Kind: Status}, {Kind: Stall, Share: 2}, {Kind: Refuse, Share: 0.5}, {Kind: CutClean, AfterTokens: -1}, {Kind: 99}} {
		if region.SetFault(fault) == nil {
			t.Errorf("%+v was accepted", fault)
		}
	}
	region.Close()
	if region.SetFault(Fault{}) == nil {
		t.Error("a closed region was reopened")
	}
}

package pipeline_test

import (
	"net/http"
	"sync/atomic"
	"testing"
	"time"
)

func TestWildcardTargetThatWasDownAtTheStartReturns(t *testing.T) {
	a := newTarget(t, answers(http.StatusInternalServerError, errorBody("down", "starting")))
	p := startSite(t, "llm_proxy", "probe {\ninterval 200ms\n}\nhysteresis {\ndwell 200ms\nramp 200ms\n}\n"+
		a.block("a", "model *")+classBlock("default", "degrade {\nreject\n}"))
	eventually(t, "the target is excluded", func() bool { return p.chat().header.Get("LLM-Attempts") == "0" })
	a.set(streams(wholeStream("back")))
	eventually(t, "the target serves again", func() bool { return p.chat().status == http.StatusOK })
}

func TestLaterRetryAfterDoesNotShortenACooldown(t *testing.T) {
	var arrivals atomic.Int32
	arrived, release := make(chan struct{}), make(chan struct{})
	a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		pause := "60"
		if arrivals.Add(1) == 1 {
			pause = "1"
			close(arrived)
			<-release
		}
		answers(http.StatusTooManyRequests, errorBody("rate_limit_exceeded", "slow down"), "Retry-After", pause)(w, r)
	})
	p := startProxy(t, a.block("a"))
	early := make(chan reply)
	go func() { early <- p.post(chatPath, plainBody) }()
	await(t, arrived, "the first request")
	p.chat()
	close(release)
	<-early
	pause, err := time.ParseDuration(p.chat().header.Get("Retry-After") + "s")
	if err != nil || pause < 20*time.Second {
		t.Errorf("the pause is now %s (%v), want nearly 1m", pause, err)
	}
	wantRequests(t, a, 2)
}

func TestTooLongGoesToATargetOfUnknownWindow(t *testing.T) {
	tooLong := answers(http.StatusBadRequest, errorBody("context_length_exceeded", "This model's maximum context length is 4096 tokens."))
	a, b := newTarget(t, tooLong), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 2"))
	p.chat().from("b", 2)
	b.set(tooLong)
	p.chat().fails(http.StatusBadRequest, "context_length_exceeded")
	wantRequests(t, a, 2)
}

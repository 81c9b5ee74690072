package pipeline_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
)

var oddRejection = errorBody("E4711", "Anfrage abgelehnt")

// rejectsTheWord takes any request that lacks the word "bad".
func rejectsTheWord(w http.ResponseWriter, r *http.Request) {
	if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "bad") {
		answers(http.StatusBadRequest, oddRejection)(w, r)
		return
	}
	send(w, wholeStream("a"))
}

func asking(text string) string { return strings.Replace(streamBody, "hi", text, 1) }

func (s *target) sawPrompt(text string) (count int) {
	for _, request := range s.seen() {
		if strings.Contains(request.body, text) {
			count++
		}
	}
	return count
}

func TestATargetThatRejectsEverythingInUnknownWordsIsLeft(t *testing.T) {
	for _, fromTheStart := range []bool{false, true} {
		t.Run(fmt.Sprint("from the start ", fromTheStart), func(t *testing.T) {
			a, b := newTarget(t, answers(http.StatusBadRequest, oddRejection)), newTarget(t, streams(wholeStream("b")))
			if !fromTheStart {
				a.set(rejectsTheWord)
			}
			p := startSite(t, "llm_proxy", a.block("a")+b.block("b", "tier 1"))
			if !fromTheStart {
				p.chat().from("a", 1)
				eventually(t, "a has answered a probe", func() bool { return len(a.seen())-a.sawPrompt("hi") > 4 })
				a.set(answers(http.StatusBadRequest, oddRejection))
			}
			for range 30 {
				p.chat().has("LLM-Target", "b").is(wholeStream("b"))
			}
			if !strings.Contains(p.log(), "it rejects every request") {
				t.Error("the operator was not told")
			}
		})
	}
}

func TestOneCallersBadRequestsGoNowhereElseAndMoveNobody(t *testing.T) {
	a, b := newTarget(t, rejectsTheWord), newTarget(t, streams(wholeStream("b")))
	p := startSite(t, "llm_proxy", a.block("a")+b.block("b", "tier 1"))
	for i := range 30 {
		p.post(chatPath, asking(fmt.Sprint("bad", i))).fails(http.StatusBadRequest, "E4711").has("LLM-Attempts", "1")
	}
	p.chat().from("a", 1)
	if sent, probes := b.sawPrompt("bad"), a.sawPrompt(`"messages"`)-31; sent > 0 || probes > 20 {
		t.Errorf("b got %d of the bad requests, and a got %d probes", sent, probes)
	}
}

func TestWithoutProbesARunOfRejectionsFromSeveralCallersTells(t *testing.T) {
	a, b := newTarget(t, rejectsTheWord), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), tenantBlock("acme"), tenantBlock("other"))
	for range 10 {
		p.post(chatPath, asking("bad"), as("acme")...).fails(http.StatusBadRequest, "E4711")
	}
	p.chat(as("other")...).from("a", 1)
	wantRequests(t, b, 0)

	a.set(answers(http.StatusBadRequest, oddRejection))
	p.chat(as("acme")...).fails(http.StatusBadRequest, "E4711")
	p.chat(as("other")...).fails(http.StatusBadRequest, "E4711")
	p.chat(as("acme")...).from("b", 2)
	p.chat(as("other")...).from("b", 1)
}

// warmedUp starts a proxy with probes, whose first target has answered some calls and then freezes.
func warmedUp(t *testing.T, a *target, body string, frozen http.HandlerFunc, app ...string) *proxy {
	t.Helper()
	p := startSite(t, "llm_proxy", a.block("a")+strings.Join(app, "\n"))
	eventually(t, "a has answered probes", func() bool { return a.sawPrompt(`"messages"`) > 2 })
	p.post(chatPath, body).from("a", 1)
	a.set(frozen)
	return p
}

func isFrozen(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func TestCallsThatWaitAtAFrozenTargetMove(t *testing.T) {
	for name, c := range map[string]struct {
		fallback []string
		class    string
	}{
		"to a target for failures": {[]string{"tier 1", "use_on failure"}, ""},
		"to a lesser model":        {[]string{"model small"}, classBlock("default", "ttft p95 10s", ladder("model m small"))},
	} {
		t.Run(name, func(t *testing.T) {
			a, b := newTarget(t, answersInKind("a")), newTarget(t, answersInKind("b"))
			p := warmedUp(t, a, plainBody, isFrozen, b.block("b", c.fallback...), c.class)
			p.post(chatPath, plainBody).from("b", 2)
			if got := p.status().at(`lineups.#(model=="m").targets.0.verdicts.1.code`); got != "stalled" {
				t.Errorf("a's readiness is %q, want stalled", got)
			}
		})
	}
}

func TestHeldAnswersAtAFrozenTargetAreAskedForElsewhere(t *testing.T) {
	a, b := newTarget(t, answersInKind("a")), newTarget(t, answersInKind("b"))
	opensThenFreezes := func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); gjson.GetBytes(body, "messages.0.content").Str == "hi" {
			send(w, roleChunk+delta("lost"))
		}
		<-r.Context().Done()
	}
	p := warmedUp(t, a, streamBody, opensThenFreezes, b.block("b", "tier 1"), classBlock("default", "ttft p95 10s", "midstream hold"))
	var calls sync.WaitGroup
	for range 3 {
		calls.Go(func() {
			response, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(streamBody))
			if err != nil {
				t.Error(err)
				return
			}
			defer response.Body.Close()
			if text, _ := io.ReadAll(bufio.NewReader(response.Body)); response.Header.Get("LLM-Target") != "b" || strings.Contains(string(text), "lost") {
				t.Errorf("got %s from %q", text, response.Header.Get("LLM-Target"))
			}
		})
	}
	calls.Wait()
}

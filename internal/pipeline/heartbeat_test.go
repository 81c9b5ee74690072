package pipeline_test

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

const heartbeat = ": keep-alive\n"

// waitsFor holds a request back until it is released, and then runs the script.
func waitsFor(release <-chan struct{}, before string, script http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if before != "" {
			send(w, before)
		}
		select {
		case <-release:
			script(w, r)
		case <-r.Context().Done():
		}
	}
}

// afterHeartbeats closes release at the second heartbeat, and returns the response without them.
func (p *proxy) afterHeartbeats(release chan<- struct{}, path string, header ...string) reply {
	p.t.Helper()
	response, err := p.open(p.t.Context(), http.MethodPost, path, strings.NewReader(streamBody), header...)
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	lines, text := bufio.NewReader(response.Body), ""
	for strings.Count(text, heartbeat) < 2 {
		line, err := lines.ReadString('\n')
		if text += line; err != nil {
			p.t.Fatalf("no heartbeats: %v, after %q", err, text)
		}
	}
	close(release)
	rest, err := io.ReadAll(lines)
	if err != nil {
		p.t.Fatal(err)
	}
	return reply{p.t, response.StatusCode, response.Header, strings.ReplaceAll(text+string(rest), heartbeat, "")}
}

func TestHeartbeatsFillEverySilenceAndChangeNoEvent(t *testing.T) {
	opening, ending := roleChunk+delta("a"), delta("b")+finishChunk+doneChunk
	for name, c := range map[string]struct{ before, after, midstream string }{
		"before the first token": {roleChunk, delta("a") + ending, "error"},
		"after it":               {opening, ending, "error"},
		"while it is held":       {opening, ending, "hold"},
	} {
		t.Run(name, func(t *testing.T) {
			release := make(chan struct{})
			a := newTarget(t, waitsFor(release, c.before, streams(c.after)))
			p := startProxy(t, a.block("a"), classBlock("default", "heartbeat 20ms", "midstream "+c.midstream))
			p.afterHeartbeats(release, chatPath).is(opening+ending).has("Content-Type", "text/event-stream").has("LLM-Class", "default")
		})
	}
}

func TestFailoverStaysUnseenAfterAHeartbeat(t *testing.T) {
	release := make(chan struct{})
	a, b := newTarget(t, waitsFor(release, "", answers(503, errorBody("busy", "no")))), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"), classBlock("default", "heartbeat 20ms", "hedge off"))
	p.afterHeartbeats(release, chatPath).is(wholeStream("b")).has("LLM-Target", "")
}

func TestAFinalErrorTravelsInTheStreamAfterAHeartbeat(t *testing.T) {
	for name, c := range map[string]struct {
		script               http.HandlerFunc
		class, code, outcome string
	}{
		"a rejection": {answers(400, errorBody("context_length_exceeded", "too long")), "", "context_length_exceeded", "refused"},
		"a refusal":   {answers(400, errorBody("content_policy_violation", "no")), "", "content_policy_violation", "refused"},
		"a failure":   {answers(500, errorBody("oops", "no")), "", "oops", "failed"},
		"our own":     {answers(500, ""), ladder("reject"), "service_degraded", "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			release := make(chan struct{})
			a := newTarget(t, waitsFor(release, "", c.script))
			p := startProxy(t, a.block("a"), classBlock("default", "heartbeat 20ms", c.class))
			got := p.afterHeartbeats(release, chatPath)
			event, isEvent := strings.CutPrefix(got.body, "data: ")
			if got.status != http.StatusOK || !isEvent || gjson.Get(event, "error.code").Str != c.code {
				t.Errorf("got %d %q, want one event with the code %s", got.status, got.body, c.code)
			}
			eventually(t, "the record says "+c.outcome, func() bool {
				return gjson.Get(p.ask(http.MethodGet, "/llm_failover/requests/"+got.header.Get("LLM-Request-Id"), "").body, "outcome").Str == c.outcome
			})
		})
	}
}

func TestNoHeartbeatTakesThePlaceOfAStatusThatTheCallerNeeds(t *testing.T) {
	a := newTarget(t, streamsThenHangs(""))
	p := startProxy(t, a.block("a"), classBlock("default", "heartbeat 20ms", "timeout 300ms", ladder("async 1h")))
	p.post(chatPath, plainBody).fails(http.StatusGatewayTimeout, "upstream_timeout")
	p.chat(async...).queued()
	p.reload("llm_proxy", a.block("a"), classBlock("default", "heartbeat off", "timeout 300ms"))
	p.chat().fails(http.StatusGatewayTimeout, "upstream_timeout")
}

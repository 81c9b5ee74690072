package upstream

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

var halves = []struct {
	api           *wire.API
	first, second string
}{
	{wire.Chat, events(`{"choices":[{"index":0,"delta":{"tool_calls":[{"index":0,"function":{"name":"f"}}]}}]}`), events(finish, done)},
	{wire.Completions, events(`{"choices":[{"index":0,"text":"a"}]}`), events(`{"choices":[{"index":0,"text":"","finish_reason":"stop"}]}`, done)},
	{
		wire.Responses, events(`{"type":"response.created","response":{"id":"resp_1"}}`, `{"type":"response.output_text.delta","delta":"a"}`),
		events(`{"type":"response.completed","response":{"id":"resp_1"}}`),
	},
	{
		wire.Messages, "event: content_block_delta\n" + events(`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"a"}}`),
		"event: message_delta\n" + events(`{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`) + "event: message_stop\n" + events(`{"type":"message_stop"}`),
	},
}

// inTwoParts sends the second part once the channel is closed.
func inTwoParts(t *testing.T, first, second string) (*Client, chan struct{}) {
	proceed := make(chan struct{})
	return serve(t, config.Endpoint{}, func(w http.ResponseWriter, r *http.Request) {
		streams(first)(w, r)
		select {
		case <-proceed:
			flush(w, second)
		case <-r.Context().Done():
		}
	}), proceed
}

func TestHoldSeesTheEndOrTheBreak(t *testing.T) {
	for _, h := range halves {
		for _, second := range []string{h.second, ""} {
			t.Run(fmt.Sprint(h.api.Name, " whole=", second != ""), func(t *testing.T) {
				client, proceed := inTwoParts(t, h.first, second)
				call := callOf(t, h.api, chatBody)
				call.Hold = 1 << 20
				answer := mustSend(t, client, call)
				close(proceed)
				failure := answer.Hold()
				if second == "" {
					if _ = answer.Response.Body.Close(); failure == nil || failure.Cause != wire.Cut {
						t.Fatalf("Hold gave %v, want a cut", failure)
					}
					equal(t, "the result", answer.Outcome().Result, admission.Failed)
					equal(t, "states of a dropped answer", len(answer.TakeIssued()), 0)
					return
				}
				equal(t, "the failure", failure, nil)
				equal(t, "the stream", drain(t, answer), h.first+h.second)
				equal(t, "the result", answer.Outcome().Result, admission.Completed)
			})
		}
	}
}

func TestHoldLetsGoWithNothingLost(t *testing.T) {
	first := strings.Repeat(events(delta("word ")), 2000)
	for name, limit := range map[string]Call{
		"past the limit": {Hold: 1000},
		"out of memory":  {Hold: 1 << 30, Memory: new(memory.Budget).Account(0)},
	} {
		t.Run(name, func(t *testing.T) {
			client, proceed := inTwoParts(t, first, events(delta("last")))
			call := callOf(t, wire.Chat, chatBody)
			call.Hold, call.Memory = limit.Hold, limit.Memory
			answer := mustSend(t, client, call)
			equal(t, "Hold's failure", answer.Hold(), nil)
			close(proceed)
			rest, intact := strings.CutPrefix(drain(t, answer), first+events(delta("last")))
			if !intact || !strings.Contains(rest, "upstream_cut") {
				t.Errorf("intact: %t; then came %.200q, want our error", intact, rest)
			}
		})
	}
}

func TestHoldReservesWhatItHolds(t *testing.T) {
	stream := strings.Repeat(events(delta("word ")), 5000) + events(finish, done)
	call, budget := callOf(t, wire.Chat, chatBody), new(memory.Budget)
	call.Hold, call.Memory = 1<<30, budget.Account(1<<30)
	equal(t, "Hold's failure", mustSend(t, serve(t, config.Endpoint{}, streams(stream)), call).Hold(), nil)
	if reserved := int(budget.Used()); reserved < len(stream)*3/4 || reserved > 2*len(stream) {
		t.Errorf("reserved %d bytes to hold %d", reserved, len(stream))
	}
}

func TestWholeAnswerIsReservedOrFlowsThrough(t *testing.T) {
	body := `{"id":"resp_1","object":"response","output":[{"text":"` + strings.Repeat("x", 200<<10) + `"}]}`
	for _, announced := range []bool{true, false} {
		for _, granted := range []bool{true, false} {
			t.Run(fmt.Sprint("announced=", announced, " granted=", granted), func(t *testing.T) {
				client := serve(t, config.Endpoint{}, func(w http.ResponseWriter, r *http.Request) {
					if announced {
						w.Header().Set("Content-Length", strconv.Itoa(len(body)))
					}
					answers(http.StatusOK, body)(w, r)
				})
				call, budget := callOf(t, wire.Responses, `{"model":"m"}`), new(memory.Budget)
				call.Memory = budget.Account(0)
				if granted {
					call.Memory = budget.Account(1 << 30)
				}
				answer := mustSend(t, client, call)
				equal(t, "held whole", answer.Response.ContentLength == int64(len(body)), granted)
				if asked := int(budget.Used()); granted && (asked < len(body) || asked > 2*len(body)) {
					t.Errorf("reserved %d bytes to hold %d", asked, len(body))
				}
				equal(t, "intact", drain(t, answer) == body, true)
				equal(t, "the result", answer.Outcome().Result, admission.Completed)
				issued := answer.TakeIssued()
				equal(t, "the state", fmt.Sprint(issued), fmt.Sprint(wire.Responses.Issued([]byte(body))))
				equal(t, "states", len(issued), 1)
			})
		}
	}
}

func TestStateIsReportedBeforeItsEvent(t *testing.T) {
	h := halves[2]
	call := callOf(t, h.api, chatBody)
	answer := mustSend(t, serve(t, config.Endpoint{}, streams(h.first+h.second)), call)
	equal(t, "states before the answer is read", len(answer.TakeIssued()), 0)
	if _, err := io.ReadFull(answer.Response.Body, make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	equal(t, "states at the first byte", len(answer.TakeIssued()), 1)
	drain(t, answer)
	equal(t, "further states at the end", len(answer.TakeIssued()), 0)
}

package sim

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestTrailingAnswerIsContinued(t *testing.T) {
	const body = `{"model":"m","stream":true,"max_tokens":3,%q:[{"role":"user","content":"hi"},{"role":"assistant","content":%q}]}`
	for path, c := range map[string]struct{ list, text string }{
		chatPath: {"messages", chatText}, "/v1/messages": {"messages", "delta.text"}, "/v1/responses": {"input", "delta"},
	} {
		rest := func(opts Options, said string) string {
			return start(t, opts).call(path, fmt.Sprintf(body, c.list, said)).join(c.text)
		}
		want(t, path+" continued", Prose(4)+rest(Options{Prose: true, Continues: true}, Prose(4)), Prose(7))
		want(t, path+" after other words", rest(Options{Continues: true}, "Hello"), Recite(3))
		want(t, path+" not continued", rest(Options{}, Recite(4)), Recite(3))
	}
}

func TestFreezeHoldsAnswersUnderWayUntilItEnds(t *testing.T) {
	f := start(t, Options{TokenGap: 50 * time.Millisecond})
	stream := f.open()
	f.setFault(Fault{Kind: Freeze})
	ctx, cancel := context.WithTimeout(t.Context(), 400*time.Millisecond)
	defer cancel()
	_, err := f.do(ctx, "/health", "") //nolint:bodyclose // there is no response
	want(t, "health times out", errors.Is(err, context.DeadlineExceeded), true)
	want(t, "completed while frozen", f.Counters().Completed, 0)

	f.setFault(Fault{})
	rest, err := io.ReadAll(stream)
	want(t, "error", err, nil)
	want(t, "text", received{body: string(rest)}.join(chatText), Recite(5))
}

func TestFaultOfOneModelSparesTheOthers(t *testing.T) {
	f := start(t, Options{})
	f.setFault(Fault{Kind: Status, Status: http.StatusInternalServerError, Model: "m"})
	want(t, "the broken model", f.call(chatPath, streamBody).status, http.StatusInternalServerError)
	want(t, "another", f.call(chatPath, `{"model":"n"}`).status, http.StatusOK)
}

func TestPauseAndDragMoveTheTokens(t *testing.T) {
	pause := Fault{Kind: Pause, AfterTokens: 2, Delay: time.Minute}
	want(t, "before the pause", pause.tokenTime(1, time.Second), time.Second)
	want(t, "after it", pause.tokenTime(2, time.Second), 62*time.Second)
	want(t, "dragged", Fault{Kind: Drag, Delay: time.Minute}.tokenTime(2, time.Second), 2*time.Minute)
}

func TestThinkingPingsOnlyOnMessages(t *testing.T) {
	f := start(t, Options{Think: 100 * time.Millisecond})
	got := f.call("/v1/messages", streamBody)
	want(t, "blocks", got.join("content_block.type"), "thinkingtext")
	want(t, "text", got.join("delta.text"), Recite(5))
	want(t, "pings on Messages", strings.Contains(got.body, "event: ping"), true)
	want(t, "pings on chat", strings.Contains(f.call(chatPath, streamBody).body, "ping"), false)
}

func TestOnlyItsSignerAcceptsReasoning(t *testing.T) {
	signer, other := start(t, Options{Name: "a", Signs: true}), start(t, Options{Name: "b", Signs: true})
	next := fmt.Sprintf(`{"model":"m","messages":[{"role":"user","content":"hi"},
		{"role":"assistant","content":[{"type":"thinking","thinking":"","signature":%q},{"type":"text","text":"x"}]},
		{"role":"user","content":"more"}]}`, signer.call("/v1/messages", streamBody).join("delta.signature"))
	want(t, "at the signer", signer.call("/v1/messages", next).status, http.StatusOK)
	want(t, "elsewhere", other.call("/v1/messages", next).status, http.StatusBadRequest)
}

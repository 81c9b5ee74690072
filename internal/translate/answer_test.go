package translate

import (
	"errors"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func TestEachEventIsTranslatedAsItComes(t *testing.T) {
	for _, d := range []direction{messagesToChat, responsesToChat} {
		a := d.newAnswer(d.streamRequest())
		for i, data := range []string{
			chunk(`{"reasoning":"one"}`), chunk(`{"content":"two"}`), callChunk(0, "call_a", "three", ""), callChunk(0, "", "", `{"four":`),
			callChunk(0, "", "", `"five"}`), callChunk(1, "call_b", "six", ""),
		} {
			out, err := a.Event(nil, []byte(data))
			if word := strings.Fields("one two three four five six")[i]; err != nil || !strings.Contains(string(out), word) {
				t.Errorf("%v: %q is held back: %v, %s", d, word, err, out)
			}
		}
	}
}

func TestReasoningThatWasNotAskedForIsShownOnlyWithAToolCall(t *testing.T) {
	d := messagesToChat
	for want, last := range map[string]string{`["text"]`: chunk(`{"content":"Yes."}`), `["thinking","tool_use"]`: callChunk(0, "call_a", "f", "{}")} {
		out, _ := play(d.newAnswer(d.hello(`"stream":true`)), chunk(`{"reasoning_content":"Hm."}`), last, lastChunk("stop"))
		wantAt(t, hearStream(t, wire.Messages, out).history, "content.#.type", want)
	}
}

func TestContentThatCannotBeCarriedBreaksTheAnswer(t *testing.T) {
	for _, c := range []struct {
		d      direction
		events []string
		want   error
	}{
		{messagesToChat, []string{chunk(`{"audio":{"data":"QUJD"}}`)}, errUnknownPart},
		{messagesToChat, []string{chunk(`{"content":[{"type":"image_url"}]}`)}, errUnknownPart},
		{messagesToChat, []string{callChunk(0, "", "", "{}")}, errNameless},
		{messagesToChat, []string{callChunk(0, "call_a", "f", "{}"), callChunk(1, "call_b", "g", "{}"), callChunk(0, "", "", "{}")}, errBadArguments},
		{messagesToChat, []string{chunk(`{"content":"a"}`), lastChunk("malformed_function_call")}, errUnknownEnd},
		{chatToMessages, messageEvents("end_turn", blockEvents(0, `{"type":"server_tool_use"}`)), errUnknownPart},
	} {
		out, err := play(c.d.newAnswer(c.d.streamRequest()), c.events...)
		if !errors.Is(err, c.want) || strings.Contains(out, "message_stop") || strings.Contains(out, "[DONE]") {
			t.Errorf("%v gave %v after %s", c.events, err, out)
		}
	}
	for _, d := range directions {
		if _, err := d.newAnswer(d.wholeRequest()).Whole([]byte(`{"status":"ok"}`)); !errors.Is(err, errUnreadable) {
			t.Errorf("%v: a body that is no answer gave %v", d, err)
		}
	}
}

func TestServersOwnWays(t *testing.T) {
	t.Run("Mistral's lists", func(t *testing.T) {
		h := messagesToChat.stream(t, chunk(`{"content":[{"type":"thinking","thinking":[{"type":"text","text":"Hm."}]}]}`), chunk(`{"content":[{"type":"text","text":"Yes."}]}`), lastChunk("stop"))
		wantEqual(t, []string{h.reasoning, h.text}, []string{"Hm.", "Yes."})
	})
	t.Run("Gemini's thinking, counted only in the total", func(t *testing.T) {
		h := messagesToChat.stream(t, chunk(`{"content":"a"}`), `{"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":2,"total_tokens":50}}`)
		wantEqual(t, h.output, 40)
	})
	t.Run("llama.cpp's blocks, all stopped at the end", func(t *testing.T) {
		thinking := blockEvents(0, `{"type":"thinking","thinking":""}`, `{"type":"thinking_delta","thinking":"Hm."}`, `{"type":"signature_delta","signature":""}`)
		said := blockEvents(1, `{"type":"text","text":""}`, `{"type":"text_delta","text":"Yes."}`)
		h := chatToMessages.stream(t, messageEvents("end_turn", thinking[:2], said[:2], thinking[2:], said[2:])...)
		wantEqual(t, []string{h.reasoning, h.text}, []string{"Hm.", "Yes."})
	})
	t.Run("Bedrock's guardrail, after the block has stopped", func(t *testing.T) {
		late := blockEvents(0, "{}", `{"type":"text_delta","text":" Blocked."}`)[1:]
		wantEqual(t, chatToMessages.stream(t, messageEvents("refusal", blockEvents(0, `{"type":"text","text":"So"}`), late)...).text, "So Blocked.")
	})
}

func TestAResponseRepeatsItsSettingsOnOneLineAndIsNotStored(t *testing.T) {
	out, _ := play(responsesToChat.newAnswer(agentTurn(t, wire.Responses)), chunk(`{"content":"a"}`), lastChunk("stop"))
	hearStream(t, wire.Responses, out)
	last := out[strings.LastIndex(out, "data: ")+len("data: "):]
	wantAt(t, last, "response.[id,store,model,parallel_tool_calls,tools.0.name]", `["resp_a1b2",false,"qwen",false,"exec_command"]`)
}

func TestAnAnswerIsBounded(t *testing.T) {
	a, piece := responsesToChat.newAnswer(responsesToChat.streamRequest()), []byte(chunk(`{"content":"`+strings.Repeat("x", 1<<20)+`"}`))
	var out []byte
	var err error
	for range 33 {
		out, err = a.Event(out[:0], piece)
	}
	if !errors.Is(err, errTooLong) {
		t.Errorf("%d bytes are held, with %v", a.Held(), err)
	}
}

package wire

import (
	"bytes"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// continueFinalMessage is vLLM's field, and the style of resuming that sets it.
const continueFinalMessage = "continue_final_message"

const unlimited = math.MaxInt

// beyondText are the fields that ask for more than the plain text of one answer.
var beyondText = []string{
	"logprobs", "top_logprobs", "prompt_logprobs", "n_probs", "return_token_ids", "echo", "suffix",
	"audio", "prediction", "web_search_options", "use_beam_search",
}

// resumable reports whether a request can be continued, and its lowest output limit.
func resumable(r *Request) (limit int, ok bool) {
	if r.API != Chat && r.API != Completions || !r.Stream || r.Choices != 1 || r.Tools || r.Structured {
		return 0, false
	}
	limit, prompts := unlimited, 0
	for key, value := range gjson.ParseBytes(r.Body()).ForEach {
		switch name := string(foldKey([]byte(key.Raw))); {
		case name == r.API.promptField:
			if _, _, extensible := promptEnd(r.API, value); !extensible {
				return 0, false
			}
			prompts++
		case value.Type == gjson.Null:
		case slices.Contains(limitFields, name):
			if value.Type != gjson.Number {
				return 0, false // servers disagree on what it means
			}
			if value.Num >= 0 {
				limit = min(limit, int(min(value.Num, math.MaxInt32)))
			}
		case name == "best_of" && value.Int() > 1,
			// On completions, logprobs 0 still asks for the chosen token's.
			slices.Contains(beyondText, name) && value.Type != gjson.False && value.Raw != `""` && (value.Raw != "0" || strings.HasSuffix(name, "logprobs")):
			return 0, false
		}
	}
	return limit, prompts == 1
}

// promptEnd finds the string that an answer carries on from: the prompt, or the
// text of a trailing assistant message. It is absent when a chat ends otherwise.
// Its Index counts from the same place as the prompt's.
func promptEnd(api *API, prompt gjson.Result) (text gjson.Result, present, ok bool) {
	text = prompt
	if prompt.IsArray() {
		text = lastOf(prompt)
	}
	if api == Completions {
		return text, true, text.Type == gjson.String
	}
	message := text
	if !prompt.IsArray() || !message.IsObject() {
		return text, false, false
	}
	if message.Get("role").Str != "assistant" {
		return text, false, true
	}
	if text = message.Get("content"); text.IsArray() {
		text = lastOf(text).Get("text")
	}
	return text, true, text.Type == gjson.String && !hasAny(message, "tool_calls", "function_call", "reasoning", "reasoning_content", "refusal", "audio")
}

func lastOf(array gjson.Result) (last gjson.Result) {
	for _, element := range array.ForEach {
		last = element
	}
	return last
}

// Fork returns the transcript into which one attempt records, and the body that
// it sends. The style is the target's way of resuming. A request without its
// body stands for the one that the transcript was made from.
//
// In an answer's first part, the fork is nil if this request cannot be continued.
// For a later part, the body is nil if this target and request cannot give it.
func (t *Transcript) Fork(r *Request, model, style string) (fork *Transcript, body [][]byte) {
	own, ok := *t, true
	if len(r.Body()) == 0 {
		r = t.request
	}
	if r != t.request {
		own.limit, ok = resumable(r)
	}
	switch {
	case !t.Begun() && !ok:
		return nil, r.WithModel(model)
	case !t.Begun():
		own.closedTurn = style == continueFinalMessage && !gjson.GetBytes(r.Body(), continueFinalMessage).Bool()
		return &own, r.WithModel(model)
	case !ok || style == "" || !own.Continuable():
		return nil, nil
	}
	// Some templates trim a message, and a prompt that ends in a space derails a
	// tokenizer. So the target writes the trailing whitespace again, and the seam drops it.
	words := bytes.TrimRightFunc(t.text, unicode.IsSpace)
	own.text = slices.Clip(t.text)
	own.seam = &seam{earlier: t.tokens, inPrompt: t.wordTokens, words: words, space: string(t.text[len(words):])}
	return &own, [][]byte{own.continuation(r, model, style == continueFinalMessage && r.API == Chat && len(words) > 0)}
}

// continuation rewrites the request member by member, so that one which is given twice is lowered twice.
func (t *Transcript) continuation(r *Request, model string, flagged bool) []byte {
	body := append(make([]byte, 0, len(r.Body())+len(t.text)+len(model)+256), '{')
	for key, value := range gjson.ParseBytes(r.Body()).ForEach {
		name := string(foldKey([]byte(key.Raw)))
		if flagged && (name == continueFinalMessage || name == "add_generation_prompt") {
			continue
		}
		body = append(append(body, key.Raw...), ':')
		switch {
		case name == "model":
			body = append(body, marshal(model)...)
		case name == r.API.promptField && len(t.seam.words) > 0:
			body = t.appendPrompt(body, r.API, value)
		case value.Type == gjson.Number && value.Num > 0 && (slices.Contains(limitFields, name) || name == "min_tokens"):
			body = strconv.AppendInt(body, max(0, int64(min(value.Num, math.MaxInt32))-int64(t.tokens)), 10)
		default:
			body = append(body, value.Raw...)
		}
		body = append(body, ',')
	}
	if flagged {
		return append(body, `"continue_final_message":true,"add_generation_prompt":false}`...)
	}
	return append(body[:len(body)-1], '}')
}

func (t *Transcript) appendPrompt(body []byte, api *API, prompt gjson.Result) []byte {
	quoted := marshal(string(t.seam.words))
	end, present, _ := promptEnd(api, prompt)
	if !present || api == Chat && t.closedTurn {
		body = append(body, prompt.Raw[:len(prompt.Raw)-1]...)
		body = append(append(body, `,{"role":"assistant","content":`...), quoted...)
		return append(body, "}]"...)
	}
	closingQuote := end.Index - prompt.Index + len(end.Raw) - 1
	body = append(append(body, prompt.Raw[:closingQuote]...), quoted[1:len(quoted)-1]...)
	return append(body, prompt.Raw[closingQuote:]...)
}

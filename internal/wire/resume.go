package wire

import (
	"bytes"
	"math"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

// The ways in which a target is asked to continue an answer. With none, it is not asked.
const (
	// ResumePrefill suits a target that carries on from a trailing assistant message.
	ResumePrefill = "prefill"
	// ResumeContinue suits one that does so when told to by the field of that name.
	ResumeContinue = "continue_final_message"
	// ResumeAuto suits a target that may do either, or neither. It gets the field, and its seam is judged more strictly.
	ResumeAuto = "auto"
)

// resumption is what an API adds so that its answers can be continued.
type resumption struct {
	// ending finds the string in a prompt from which an answer carries on. It is
	// absent where the answer starts a turn. It fails on a prompt that cannot be extended.
	ending func(prompt node) (text node, ok bool)
	// turn adds an assistant's turn with the quoted text to a prompt.
	turn func(prompt node, quoted string) []edit
	// flagged says that servers tell a prefill from a finished turn by continue_final_message.
	flagged bool
	// doubtful says that the servers which need that field elsewhere may not continue on this API at all.
	doubtful bool

	read func(event gjson.Result) part
	// note keeps what a continuation must repeat of an event of the first part.
	note func(t *Transcript, event gjson.Result, p part)
	// restate rewrites an event of a continuation as one of the first part's stream.
	restate func(t *Transcript, event gjson.Result, p part) string
}

const unlimited = math.MaxInt

// beyondText are the fields that ask for more than the plain text of one answer.
var beyondText = []string{
	"logprobs", "top_logprobs", "prompt_logprobs", "n_probs", "return_token_ids", "echo", "suffix",
	"audio", "prediction", "web_search_options", "use_beam_search", "fallbacks",
}

// resumable reports whether a request can be continued, and its lowest output limit.
func resumable(r *Request) (limit int, ok bool) {
	// A second request would add the caller's turn to a stored conversation twice.
	inConversation := slices.ContainsFunc(r.State, func(state State) bool { return state.Kind == StateConversation })
	bestOf, _ := r.value("best_of").count()
	if r.API.resume == nil || !r.Stream || r.Choices != 1 || bestOf > 1 || r.Tools || r.Structured || r.Background || inConversation {
		return 0, false
	}
	limit = unlimited
	for _, f := range r.fields {
		value := r.value(f.key)
		switch {
		case !value.given():
		case slices.Contains(limitFields, f.key):
			tokens, counts := value.count()
			if value.isString() || !counts && !value.opensWith('-') {
				return 0, false // servers disagree on what it means
			}
			if counts {
				limit = min(limit, tokens)
			}
		case slices.Contains(beyondText, f.key) && value.filled() && !value.opensWith('f'):
			// On completions, logprobs 0 still asks for the chosen token's.
			if string(value.raw()) != "0" || strings.HasSuffix(f.key, "logprobs") {
				return 0, false
			}
		}
	}
	return limit, true
}

// NewTranscript returns an empty transcript for a target's answer, or nil when such a request is never continued.
// The style is the target's way of resuming, which tells how it reads a trailing assistant message.
func NewTranscript(r *Request, style string) *Transcript {
	limit, ok := resumable(r)
	if !ok {
		return nil
	}
	return &Transcript{api: r.API.resume, limit: limit, firstStyle: style}
}

// Continue returns the request that asks a target for the rest of the answer, and the
// transcript into which it records. Both are nil if this target and request cannot give it.
func (t *Transcript) Continue(r *Request, style string) (*Transcript, *Request) {
	own := *t
	limit, ok := resumable(r)
	own.limit = limit
	if !ok || style == "" || !own.Continuable() {
		return nil, nil
	}
	prefill, ok := t.api.ending(r.prompt())
	// Unless told to continue it, vLLM has answered the caller's own prefill in a new turn. Of others that is not known.
	closedTurn := prefill.given() && t.api.flagged && t.firstStyle != ResumePrefill && !r.value(ResumeContinue).isTrue()
	if !ok || closedTurn && t.firstStyle != ResumeContinue {
		return nil, nil
	}
	// Some templates trim a message, and a prompt that ends in a space derails a
	// tokenizer. So the target writes the trailing whitespace again, and the seam drops it.
	words := bytes.TrimRightFunc(t.text, unicode.IsSpace)
	own.text, own.plain = slices.Clip(t.text), false
	own.seam = &seam{
		earlier: t.tokens, inPrompt: t.wordTokens, words: words, space: string(t.text[len(words):]),
		strict: style == ResumeAuto || style == ResumeContinue && t.api.doubtful,
	}

	next := r.draft()
	for _, key := range append([]string{"min_tokens"}, limitFields...) {
		if tokens, _ := r.value(key).count(); tokens > 0 {
			next.setCount(key, max(0, tokens-t.tokens))
		}
	}
	switch quoted := quote(string(words)); {
	case len(words) == 0:
		return &own, next
	case prefill.given() && !closedTurn:
		next.edits = append(next.edits, inserted(prefill.end-1, quoted[1:len(quoted)-1]))
	default:
		next.edits = append(next.edits, t.api.turn(r.prompt(), quoted)...)
	}
	if t.api.flagged && style != ResumePrefill {
		next.set(ResumeContinue, "true")
		next.set("add_generation_prompt", "false")
	}
	return &own, next
}

// messageEnding is the ending of a prompt that is a list of messages.
func messageEnding(messages node) (text node, ok bool) {
	message := messages.last()
	if message.get("role").word() != "assistant" {
		return node{}, message.isObject()
	}
	for key, value := range message.members() {
		switch string(key) {
		case "content":
			text = value
		case "tool_calls", "function_call", "reasoning", "reasoning_content", "refusal", "audio":
			if value.filled() {
				return node{}, false
			}
		}
	}
	if text.isArray() {
		text = text.last().get("text")
	}
	return text, text.isString()
}

func messageTurn(messages node, quoted string) []edit {
	return []edit{inserted(messages.end-1, `,{"role":"assistant","content":`+quoted+`}`)}
}

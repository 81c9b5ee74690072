package wire

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// maxTranscriptBytes bounds the text that is kept. A longer answer is not continued.
const maxTranscriptBytes = 1 << 20

// Transcript is the plain text that a client has been given of one streamed
// answer, from which another target can carry on. It keeps the request's body.
//
// Each attempt records into a copy of its own, made by [Transcript.Fork], so
// any number of attempts may start from one Transcript at once.
type Transcript struct {
	request *Request
	// limit is the lowest output limit in the request, or unlimited.
	limit int
	// closedTurn says that the first target took a trailing assistant message for a finished turn.
	closedTurn bool

	text []byte
	// tokens counts the output, and wordTokens the same without its trailing whitespace.
	tokens, wordTokens int
	// prompt is the size of the caller's prompt, if the first target reported it.
	prompt int
	// identity holds the raw values of identityFields.
	identity [len(identityFields)]string
	// closed says that the answer has finished, or is more than plain text, or is too long.
	closed bool

	// seam is nil in an answer's first part.
	seam *seam
}

// identityFields are the same in every chunk of a stream.
var identityFields = [...]string{"id", "created", "model"}

// NewTranscript returns an empty transcript, or nil when such a request is never continued.
func NewTranscript(r *Request) *Transcript {
	limit, ok := resumable(r)
	if !ok {
		return nil
	}
	return &Transcript{request: r, limit: limit}
}

// Continuable reports whether there is unfinished plain text, and room for more of it.
func (t *Transcript) Continuable() bool {
	// Chat templates rewrite reasoning that is inline in an assistant message.
	return !t.closed && len(t.text) > 0 && t.tokens < t.limit && !bytes.Contains(t.text, []byte("think>"))
}

// Begun reports whether the client has been given output, so that a further attempt is a continuation.
func (t *Transcript) Begun() bool { return t.closed || len(t.text) > 0 }

// Tokens counts the output so far, over all parts.
func (t *Transcript) Tokens() int { return t.tokens }

// Record takes an event that is valid and no error, and returns what the client
// gets for it: the event itself in a first part, and perhaps nothing in a continuation.
func (t *Transcript) Record(event Event) []byte {
	if t.closed && t.seam == nil {
		return event.Raw
	}
	c := readChunk(event.Data)
	if !c.root.IsObject() {
		t.closed = t.closed || string(bytes.TrimSpace(event.Data)) == "[DONE]"
		return event.Raw
	}
	if t.seam != nil {
		return t.splice(c)
	}
	if len(t.text) == 0 && c.text != "" {
		// Azure opens with a chunk in which these are empty.
		for i, field := range identityFields {
			t.identity[i] = strings.Clone(c.root.Get(field).Raw)
		}
	}
	t.prompt = cmp.Or(count(c.usage, "prompt_tokens"), t.prompt)
	t.add(c, c.text, 0)
	return event.Raw
}

// add counts a chunk's tokens and keeps the text that the client gets of it.
// Earlier is the output of the parts before this one.
func (t *Transcript) add(c chunk, given string, earlier int) {
	if c.reported > 0 {
		t.tokens = earlier + c.reported
	} else if c.text != "" {
		t.tokens += leastTokens(c.text)
	}
	if strings.TrimSpace(given) != "" {
		if t.wordTokens = t.tokens; t.seam != nil {
			// Whitespace that was written twice is in the text once.
			t.wordTokens -= earlier - t.seam.inPrompt
		}
	}
	if t.closed = t.closed || c.finished || c.foreign || len(t.text)+len(given) > maxTranscriptBytes; t.closed {
		t.text = nil
		return
	}
	t.text = append(t.text, given...)
}

// leastTokens counts a delta. Most hold one token, but a busy server joins several, and no token spans two words.
func leastTokens(delta string) int {
	words := 0
	for range strings.FieldsSeq(delta) {
		words++
	}
	return max(1, words)
}

// chunk is what matters to a transcript in one event of chat or completions.
type chunk struct {
	root, usage gjson.Result
	// text is the output, found at textPath.
	text, textPath string
	// reported is the target's own count of its output so far, or 0.
	reported int
	// foreign says that there is output other than the plain text of one choice.
	hasRole, finished, foreign bool
}

func readChunk(data []byte) chunk {
	c := chunk{root: gjson.ParseBytes(data)}
	c.root.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "choices":
			value.ForEach(func(position, choice gjson.Result) bool {
				c.foreign = c.foreign || position.Num > 0
				choice.ForEach(c.takeChoiceField)
				return true
			})
		case "usage":
			c.usage, c.reported = value, max(c.reported, count(value, "completion_tokens"))
		case "timings": // llama.cpp
			c.reported = max(c.reported, count(value, "predicted_n"))
		}
		return true
	})
	return c
}

func (c *chunk) takeChoiceField(key, value gjson.Result) bool {
	switch {
	case isEmpty(value):
	case key.Str == "delta":
		value.ForEach(c.takeDeltaField)
	case key.Str == "text" && value.Type == gjson.String:
		c.text, c.textPath = value.Str, "choices.0.text"
	case key.Str == "finish_reason":
		c.finished = true
	case key.Str == "index":
		c.foreign = c.foreign || value.Int() != 0
	case slices.Contains([]string{"text", "logprobs", "token_ids"}, key.Str):
		c.foreign = true
	}
	return true
}

func (c *chunk) takeDeltaField(key, value gjson.Result) bool {
	switch {
	case key.Str == "role":
		c.hasRole = true
	case isEmpty(value):
	case key.Str == "content" && value.Type == gjson.String:
		c.text, c.textPath = value.Str, "choices.0.delta.content"
	default:
		c.foreign = true
	}
	return true
}

package wire

import (
	"bytes"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// maxTranscriptBytes bounds the text that is kept. A longer answer is not continued.
const maxTranscriptBytes = 1 << 20

// Transcript is the plain text that a client has been given of one streamed
// answer, from which another target can carry on.
//
// Each continuation records into a copy of its own, made by [Transcript.Continue],
// so any number of them may start from one Transcript at once.
type Transcript struct {
	api *resumption
	// limit is the lowest output limit in the request, or unlimited.
	limit int
	// firstStyle is the first target's way of resuming.
	firstStyle string

	text []byte
	// tokens counts the output, and wordTokens the same without its trailing whitespace.
	tokens, wordTokens int
	// prompt is the size of the caller's prompt, if the first target reported it.
	prompt int
	// identity is what names the answer in the first part's events.
	identity []setting
	// sequence is the number of the latest event, on an API that numbers them.
	sequence int
	// plain says that the latest event brought text and nothing else of note.
	plain bool
	// closed says that the answer has finished, or is more than plain text, or is too long.
	closed bool

	// seam is nil in an answer's first part.
	seam *seam
}

// part is what one event adds to an answer.
type part struct {
	// text is the output, found at textPath.
	text, textPath string
	// prompt and reported are the target's own counts so far of its input and output, or 0.
	prompt, reported int
	// opens marks an event that only leads up to the text, and closes one after which there is no more of it.
	opens, closes bool
	// foreign marks output other than the plain text of one answer.
	foreign bool
}

// Clone copies a transcript that has recorded nothing of its own part, for a second call. Nil gives nil.
func (t *Transcript) Clone() *Transcript {
	if t == nil {
		return nil
	}
	own := *t
	own.text, own.identity = slices.Clip(t.text), slices.Clip(t.identity)
	if t.seam != nil {
		own.seam = new(*t.seam)
	}
	return &own
}

// Closed reports whether nothing that may yet come could be continued.
func (t *Transcript) Closed() bool { return t.closed }

// Close gives up on continuing the answer. A continuation keeps its text, which its last events may repeat.
func (t *Transcript) Close() {
	t.closed = true
	if t.seam == nil {
		t.text, t.identity = nil, nil
	}
}

// Size is the memory that the text takes.
func (t *Transcript) Size() int { return cap(t.text) }

// Continuable reports whether there is unfinished plain text, and room for more of it.
func (t *Transcript) Continuable() bool {
	return !t.closed && len(t.text) > 0 && t.tokens < t.limit
}

// Tokens counts the output so far, over all parts.
func (t *Transcript) Tokens() int { return t.tokens }

// Record takes an event that is valid and no error, and returns what the client gets for
// it: the event itself in a first part, and in a continuation perhaps nothing, or several events.
func (t *Transcript) Record(event Event) []byte {
	if t.seam != nil {
		return t.splice(event)
	}
	if t.closed || len(event.Data) == 0 {
		return event.Raw
	}
	root := gjson.ParseBytes(event.Data)
	p := t.read(root)
	t.api.note(t, root, p)
	t.prompt, t.plain = max(t.prompt, p.prompt), p.text != ""
	t.add(p, p.text, 0)
	return event.Raw
}

// RecordRepeat spares Record the parsing of an event that Stream.RepeatedText has
// read. It reports whether it took the event, which the client then gets as it is.
func (t *Transcript) RecordRepeat(quoted []byte) bool {
	if !t.plain || t.closed || quoted == nil {
		return false
	}
	t.sequence++
	if text := quoted[1 : len(quoted)-1]; isPlainWord(text) && len(t.text) < maxTranscriptBytes {
		// This is what add comes to for most events.
		t.text, t.tokens, t.wordTokens = append(t.text, text...), t.tokens+1, t.tokens+1
		return true
	}
	text := unquote(quoted)
	t.add(part{text: text}, text, 0)
	return true
}

// isPlainWord reports printable ASCII after at most one space, with no escape and no end of a tag.
func isPlainWord(text []byte) bool {
	text = bytes.TrimPrefix(text, []byte(" "))
	return len(text) > 0 && !slices.ContainsFunc(text, func(c byte) bool { return c <= ' ' || c > '~' || c == '\\' || c == '>' })
}

func (t *Transcript) read(event gjson.Result) part {
	if !event.IsObject() {
		return part{closes: true} // [DONE]
	}
	return t.api.read(event)
}

// add counts a part's tokens and keeps the text that the client gets of it.
// Earlier is the output of the targets before this one.
func (t *Transcript) add(p part, given string, earlier int) {
	if p.reported > 0 {
		t.tokens = earlier + p.reported
	} else if p.text != "" {
		t.tokens += leastTokens(p.text)
	}
	if strings.TrimSpace(given) != "" {
		t.wordTokens = t.tokens
		if t.seam != nil {
			// Whitespace that was written twice is in the text once.
			t.wordTokens -= earlier - t.seam.inPrompt
		}
	}
	t.text = append(t.text, given...)
	// Chat templates rewrite reasoning that is inline in an assistant message.
	const reasoningTag = "think>"
	reasons := bytes.Contains(t.text[max(0, len(t.text)-len(given)-len(reasoningTag)):], []byte(reasoningTag))
	if p.closes || p.foreign || reasons || len(t.text) > maxTranscriptBytes {
		t.Close()
	}
}

// leastTokens counts a delta. Most hold one token, but a busy server joins several, and no token spans two words.
func leastTokens(delta string) int {
	words := 0
	for range strings.FieldsSeq(delta) {
		words++
	}
	return max(1, words)
}

// setting is the raw value at a path of an event. It is empty where there is none.
type setting struct{ path, raw string }

// remember keeps the values at these paths for the continuation.
func (t *Transcript) remember(event gjson.Result, paths ...string) {
	t.identity = slices.Grow(t.identity, len(paths))
	for _, path := range paths {
		t.identity = append(t.identity, setting{path, strings.Clone(event.Get(path).Raw)})
	}
}

func (t *Transcript) remembered(path string) string {
	for _, s := range t.identity {
		if s.path == path {
			return s.raw
		}
	}
	return ""
}

package wire

import (
	"cmp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/sjson"
)

// shortestEcho is the least text that a model would not repeat by chance, whole and in one delta.
const shortestEcho = 24

// seam joins a continuation to the text before it.
type seam struct {
	// earlier counts the output of the parts before, and inPrompt those of its tokens that were sent back.
	earlier, inPrompt int
	// words is the text that was sent back, until the continuation's first text.
	words []byte
	// space is the trailing whitespace that the client has, and the target may yet write again.
	space string
	// strayed says that the continuation opened with something other than text.
	strayed, joined bool
}

// Strayed reports whether a continuation opened with reasoning, a tool call or
// the like. Its target has then started a new answer, which the client must not get.
func (t *Transcript) Strayed() bool { return t.seam != nil && t.seam.strayed }

// splice rewrites a continuation's chunk as one of the first part's stream.
func (t *Transcript) splice(c chunk) []byte {
	s, data, sent := t.seam, c.root.Raw, c.text
	if !s.joined && (c.foreign || c.text != "") {
		// A server that parses its own output may send the prefill back with the first token.
		if len(s.words) >= shortestEcho {
			c.text = strings.TrimPrefix(c.text, string(s.words))
		}
		s.joined, s.strayed, s.words = true, c.foreign, nil
	}
	given := s.dropRepeatedSpace(c.text)
	t.add(c, given, s.earlier)
	if given == "" && !c.finished && !c.foreign && isEmpty(c.usage) {
		return nil
	}
	if given != sent {
		data = withRaw(data, c.textPath, string(marshal(given)))
	}
	if c.hasRole {
		data = withRaw(data, "choices.0.delta.role", "")
	}
	for i, field := range identityFields {
		data = withRaw(data, field, t.identity[i])
	}
	if c.usage.IsObject() && !isEmpty(c.usage) {
		data = withRaw(data, "usage", t.totalUsage(c))
	}
	// Data that came on several lines has line breaks between its tokens.
	return frame("", []byte(strings.ReplaceAll(data, "\n", " ")))
}

func (s *seam) dropRepeatedSpace(text string) string {
	for text != "" && s.space != "" {
		_, size := utf8.DecodeRuneInString(s.space)
		if !strings.HasPrefix(text, s.space[:size]) {
			s.space = ""
			break
		}
		text, s.space = text[size:], s.space[size:]
	}
	return text
}

// totalUsage restates a continuation's usage as the caller's prompt and the output of all parts.
func (t *Transcript) totalUsage(c chunk) string {
	prompt := cmp.Or(t.prompt, max(0, count(c.usage, "prompt_tokens")-t.seam.inPrompt))
	usage := withRaw(c.usage.Raw, "prompt_tokens", strconv.Itoa(prompt))
	usage = withRaw(usage, "completion_tokens", strconv.Itoa(t.tokens))
	usage = withRaw(usage, "total_tokens", strconv.Itoa(prompt+t.tokens))
	if cached := "prompt_tokens_details.cached_tokens"; count(c.usage, cached) > prompt {
		usage = withRaw(usage, cached, strconv.Itoa(prompt))
	}
	return usage
}

// withRaw sets a value in a JSON object, or deletes it when raw is empty.
func withRaw(object, path, raw string) string {
	// sjson fails only on a malformed path, and ours are constants.
	if raw == "" {
		object, _ = sjson.Delete(object, path)
	} else {
		object, _ = sjson.SetRaw(object, path, raw)
	}
	return object
}

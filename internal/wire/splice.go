package wire

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// heldEvent is an event of a continuation whose seam is yet to be judged.
type heldEvent struct {
	name string
	root gjson.Result
	part
}

// Joining reports whether this is a continuation that has not shown that it carries on.
// The client gets none of it until it has.
func (t *Transcript) Joining() bool { return t.seam != nil && t.seam.verdict != joined }

// Strayed reports whether a continuation's target has begun a new answer, which the client must not get.
func (t *Transcript) Strayed() bool { return t.seam != nil && t.seam.verdict == strayed }

// splice holds a continuation's events until its seam is judged, and then gives them as part of the first stream.
func (t *Transcript) splice(event Event) []byte {
	s := t.seam
	if s.verdict == strayed {
		return nil
	}
	if len(event.Data) == 0 {
		return event.Raw
	}
	e := heldEvent{name: event.Name, root: gjson.ParseBytes(event.Data)}
	e.part = t.read(e.root)
	if s.verdict == joined {
		return t.give(e)
	}
	if e.opens && s.opening == "" {
		s.item = cmp.Or(s.item, e.root.Get("item.id").Raw)
		return nil
	}
	e.text = s.take(e.part)
	s.held = append(s.held, e)
	if s.verdict != joined {
		return nil
	}
	var events []byte
	for _, e := range s.held {
		events = append(events, t.give(e)...)
	}
	s.held, s.words = nil, nil
	return events
}

func (t *Transcript) give(e heldEvent) []byte {
	given, data := t.seam.dropRepeatedSpace(e.text), e.root.Raw
	t.add(e.part, given, t.seam.earlier)
	if e.textPath != "" && given == "" && !e.closes && !e.foreign && e.reported == 0 {
		return nil
	}
	if e.root.IsObject() {
		if e.textPath != "" {
			e.root = gjson.Parse(withRaw(data, e.textPath, quote(given)))
		}
		data = t.api.restate(t, e.root, e.part)
	}
	// Data that came on several lines has line breaks between its tokens.
	return frame(e.name, []byte(strings.ReplaceAll(data, "\n", " ")))
}

// totalUsage restates a continuation's usage as the caller's prompt and the output of all parts.
// The arguments are the API's names for the two counts.
func (t *Transcript) totalUsage(usage gjson.Result, input, output string) string {
	prompt := cmp.Or(t.prompt, max(0, count(usage, input)-t.seam.inPrompt))
	total := withRaw(usage.Raw, input, strconv.Itoa(prompt))
	total = withRaw(total, output, strconv.Itoa(t.tokens))
	total = withRaw(total, "total_tokens", strconv.Itoa(prompt+t.tokens))
	if cached := input + "_details.cached_tokens"; count(usage, cached) > prompt {
		total = withRaw(total, cached, strconv.Itoa(prompt))
	}
	return total
}

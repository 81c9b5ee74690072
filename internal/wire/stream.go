package wire

import (
	"bytes"
	"hash"
	"slices"
	"strings"
	"unsafe"

	"github.com/tidwall/gjson"
)

// Kind says what an event means for the answer.
type Kind int

// The kinds of event.
const (
	// Keepalive is a comment or ping: the connection lives, the answer may not.
	Keepalive Kind = iota
	// Preamble is any part of the answer that holds no output.
	Preamble
	// Output holds real tokens.
	Output
	// End is the API's terminal event.
	End
	// Failure is an error sent inside a 200.
	Failure
	// Aborted is an ending that gives no error, but says that the target gave up.
	Aborted
	// Empty is a whole answer that ends as if all were well, though it has no output and counts none.
	Empty
	// Malformed data would make an SDK's parser fail.
	Malformed
)

// Stream follows one streamed answer.
type Stream struct {
	api      *API
	choices  int
	finishes []int
	outputs  int
	usage    Usage

	// issued is the state issued so far, of which the first taken have been reported.
	issued idSet
	taken  int
	// signature digests the pieces of the open thinking block's signature.
	signature hash.Hash
	// eventful says that the event at hand did more than carry output.
	eventful bool
	stencil  stencil

	wantsUsage, background       bool
	finished, ended, endsAtClose bool
	hidesUsage                   bool
	// owesEvent says that the client needs an event that comes after the finish.
	owesEvent bool
	// explained says that the finish gave a reason for which there may be no output, such as a limit.
	explained bool
	// overflowed says that the finish blamed the context window.
	overflowed bool
	thinking   bool
}

// NewStream follows the answer to a request.
func NewStream(request *Request) *Stream {
	return &Stream{api: request.API, choices: request.Choices, wantsUsage: request.WantsUsage, hidesUsage: request.hidesUsage, background: request.Background}
}

// Classify takes the stream's next event.
func (s *Stream) Classify(event Event) Kind {
	if event.Name == "error" {
		return Failure
	}
	if !event.Irregular && s.stencil.fits(event.Data) {
		s.outputs++
		return Output
	}
	s.stencil.text = span{}
	trimmed := bytes.TrimSpace(event.Data)
	switch {
	case len(trimmed) == 0:
		return Keepalive
	case string(trimmed) == "[DONE]":
		return s.done()
	case !s.stencil.scan(trimmed, s.api.varying):
		return Malformed
	}
	data := string(trimmed)
	if hasError(data) {
		return Failure
	}
	if event.Irregular {
		return Malformed
	}
	s.eventful = false
	kind := s.api.classify(s, data)
	switch kind {
	case Output:
		s.outputs++
		if !s.eventful {
			s.stencil.keep(trimmed)
		}
	case End:
		s.finished, s.ended = true, true
	}
	return kind
}

// RepeatedText returns the text, in its quotes, of the output just classified, if
// that differs in nothing else of note from the event before it. Otherwise it is nil.
func (s *Stream) RepeatedText(event Event) []byte {
	if at := s.stencil.text; at.end > 0 {
		return event.Data[at.start:at.end]
	}
	return nil
}

// done accepts [DONE] as the end of output on the APIs that define it, even
// from a server that sent no finish_reason. Elsewhere it proves nothing.
func (s *Stream) done() Kind {
	if s.api.endsWithDone && s.outputs > 0 {
		s.finished = true
	}
	if s.finished {
		s.ended = true
		return End
	}
	return Keepalive
}

// Begun reports whether there has been output, or the end of an answer that has none.
func (s *Stream) Begun() bool { return s.outputs > 0 || s.ended }

// Outputs counts the events that have carried output.
func (s *Stream) Outputs() int { return s.outputs }

// Finished reports whether the answer is whole, even if its last event is yet to come.
func (s *Stream) Finished() bool { return s.finished }

// Owes reports whether a finished answer still lacks something that its client needs: the
// usage that it asked for, a content filter's verdict, or the event on which Anthropic's SDKs end.
func (s *Stream) Owes() bool { return s.owesEvent || s.wantsUsage && s.usage == Usage{} }

// Empty reports whether the answer has finished with no output and nothing to account for that.
func (s *Stream) Empty() bool {
	return s.finished && s.outputs == 0 && !s.api.Auxiliary && (s.overflowed || !s.explained && s.usage.Output == 0)
}

// Thinking reports whether a thinking block or reasoning item is open. A keepalive then shows a model at work.
func (s *Stream) Thinking() bool { return s.thinking }

// WholeAtClose reports whether a clean close now would leave a whole answer.
func (s *Stream) WholeAtClose() bool { return s.finished || s.endsAtClose }

// takeReason reads why an answer, or one choice of it, has ended. It reports whether the target gave up.
func (s *Stream) takeReason(reason string) (aborted bool) {
	s.eventful = true
	switch reason {
	case "error", "abort", "network_error", "insufficient_system_resource", "failed", "cancelled":
		return true
	case "model_context_window_exceeded":
		s.overflowed = true
	case "stop", "end_turn", "completed":
	default:
		s.explained = true
	}
	return false
}

func (s *Stream) finishChoice(index int) {
	if !s.finished && !slices.Contains(s.finishes, index) {
		s.finishes = append(s.finishes, index)
		s.finished = len(s.finishes) >= s.choices
	}
}

// hasError finds an error in a valid JSON object that came with status 200.
func hasError(data string) bool {
	if !strings.Contains(data, `"error"`) {
		return false
	}
	root := gjson.Parse(data)
	return hasAny(root, "error", "x_groq.error", "choices.0.error") || root.Get("object").Str == "error"
}

// InspectAnswer reads a whole, non-streamed 200 as Output, Failure, Aborted, Empty or Malformed.
func (a *API) InspectAnswer(body []byte) (Kind, Usage) {
	body = bytes.TrimPrefix(body, byteOrderMark)
	if !ValidJSON(body) {
		return Malformed, Usage{}
	}
	// An answer can be tens of megabytes, and nothing read from it outlives this call.
	data := unsafe.String(unsafe.SliceData(body), len(body)) //nolint:gosec // as above
	if hasError(data) && (!a.stored || gjson.Get(data, "object").Str != "response") {
		return Failure, Usage{}
	}
	s := Stream{api: a}
	if a.usage != nil {
		s.usage = a.usage(gjson.Get(data, "usage"))
	}
	if a.inspect == nil {
		return Output, s.usage
	}
	kind := a.inspect(&s, data)
	switch {
	case kind == Aborted:
		return Aborted, s.usage
	case kind != Output && s.Empty():
		return Empty, s.usage
	}
	return Output, s.usage
}

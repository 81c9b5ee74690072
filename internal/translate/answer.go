package translate

import (
	"bytes"
	"cmp"
	"errors"
	"iter"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// mostHeld bounds what is kept of one answer.
const mostHeld = 32 << 20

// Why an answer cannot be translated. None quotes it.
var (
	errUnreadable   = errors.New("the answer is not in the API's shape")
	errUnknownPart  = errors.New("the answer holds a kind of content that cannot be translated")
	errUnknownEnd   = errors.New("the answer ends for a reason that cannot be translated")
	errBadArguments = errors.New("the answer holds a tool call whose arguments are malformed")
	errNameless     = errors.New("the answer holds a tool call without a name")
	errTooLong      = errors.New("the answer is larger than 32 MiB")
)

// parser reads a target's answer, and tells an Answer what it holds.
type parser interface {
	event(a *Answer, data value)
	whole(a *Answer, body value)
}

// renderer writes an answer for a caller. A stream's blocks come one at a time: opened, given their text, closed.
type renderer interface {
	start(a *Answer)
	open(a *Answer, b *block)
	delta(a *Answer, b *block, piece text)
	close(a *Answer, b *block)
	finish(a *Answer)
	ping(a *Answer)
	whole(a *Answer)
	clone() renderer
}

type blockKind uint8

const (
	textBlock blockKind = iota
	refusalBlock
	reasoningBlock
	callBlock
)

// block is one piece of an answer.
type block struct {
	kind blockKind
	// text is what is kept of its text or arguments so far, of which sent bytes have been rendered.
	text text
	sent int
	// id and name are a call's, and seal is that of reasoning.
	id, name text
	seal     seal
	// index is its place among the blocks rendered.
	index int
	// ended says that the target will add nothing to it.
	opened, ended bool
	// cutShort says that the output limit ended it.
	cutShort bool
	// checked is how much of the text has been found blank, or not yet whole arguments.
	checked int
}

type stopReason uint8

const (
	stopEnd stopReason = iota
	stopSequence
	stopCalls
	stopLength
	stopRefusal
)

// usage counts tokens. Input includes the cached ones, and output the reasoning.
type usage struct{ input, cacheRead, cacheWrite, output, reasoning int }

// Answer translates one answer, whole or event by event. After an error it gives nothing more.
type Answer struct {
	parser    parser
	renderer  renderer
	newParser func() parser
	doc       document
	out       output
	err       error

	id, issuer string
	created    int
	model      text
	streamed   bool
	// keepsText says that text is needed after it has been sent, for a last event that repeats it.
	keepsText bool
	// hidesReasoning keeps reasoning back unless a tool call needs it for the next turn.
	hidesReasoning bool
	// dropsBlankText leaves out white space between other blocks, which the caller's API would refuse in the next turn.
	dropsBlankText bool

	// waiting are the blocks not yet closed, and rendered those that are.
	waiting, rendered []*block
	withheld          *block
	callIDs           map[string]bool
	held              int

	started, finished bool
	stop              stopReason
	stopText          text
	usage             usage
}

// Event appends the caller's events for the data of one of the target's, which is valid JSON and no error.
func (a *Answer) Event(to, data []byte) ([]byte, error) {
	return a.render(to, func() {
		if !a.doc.index(data) {
			a.fail(errUnreadable)
			return
		}
		a.parser.event(a, a.doc.root())
		a.doc.data = nil
		a.advance(false)
	})
}

// Ping appends an event that keeps the caller's connection alive.
func (a *Answer) Ping(to []byte) []byte {
	to, _ = a.render(to, func() {
		if a.started {
			a.renderer.ping(a)
		}
	})
	return to
}

// End appends the events that end an answer which its target has finished. A second call adds nothing.
func (a *Answer) End(to []byte) ([]byte, error) {
	return a.render(to, func() {
		a.start()
		a.conclude()
		if a.err == nil {
			a.renderer.finish(a)
		}
	})
}

// Whole translates an answer that was not streamed, which is valid JSON and no error.
func (a *Answer) Whole(body []byte) ([]byte, error) {
	return a.render(make([]byte, 0, len(body)+512), func() {
		if !a.doc.index(bytes.TrimPrefix(body, []byte("\ufeff"))) {
			a.fail(errUnreadable)
			return
		}
		a.parser.whole(a, a.doc.root())
		a.conclude()
		if a.err == nil {
			a.renderer.whole(a)
		}
	})
}

// Events splits what an Answer has appended.
func Events(rendered []byte) iter.Seq[wire.Event] {
	return func(yield func(wire.Event) bool) {
		for len(rendered) > 0 {
			lines, rest, _ := bytes.Cut(rendered, []byte("\n\n"))
			event := wire.Event{Raw: rendered[:len(rendered)-len(rest)]}
			if named, found := bytes.CutPrefix(lines, []byte("event: ")); found {
				named, lines, _ = bytes.Cut(named, []byte("\n"))
				event.Name = string(named)
			}
			if data, found := bytes.CutPrefix(lines, []byte("data: ")); found {
				event.Data = data
			}
			if !yield(event) {
				return
			}
			rendered = rest
		}
	}
}

// Held is how many bytes the answer keeps until it ends.
func (a *Answer) Held() int { return a.held }

func (a *Answer) render(to []byte, step func()) ([]byte, error) {
	if a.err != nil || a.finished {
		return to, a.err
	}
	a.out.bytes = to
	step()
	to, a.out.bytes = a.out.bytes, nil
	return to, a.err
}

func (a *Answer) fail(err error) { a.err = cmp.Or(a.err, err) }

func (a *Answer) hold(bytes int) {
	a.held += bytes
	if a.held > mostHeld {
		a.fail(errTooLong)
	}
}

// begin takes the target's word that it has begun, with its name for the model.
func (a *Answer) begin(model value) {
	if !a.started && len(model.text()) > 0 {
		a.model = slices.Clone(model.text())
	}
	a.start()
}

func (a *Answer) start() {
	if !a.started && a.streamed {
		a.renderer.start(a)
	}
	a.started = true
}

func (a *Answer) newBlock(kind blockKind) *block {
	const overhead = 160
	b := &block{kind: kind}
	a.hold(overhead)
	a.waiting = append(a.waiting, b)
	return b
}

func (a *Answer) extend(b *block, piece text) {
	a.hold(len(piece))
	b.text = append(b.text, piece...)
}

// say adds to the last block if that is of this kind, and otherwise starts one.
func (a *Answer) say(kind blockKind, form reasoningForm, piece text) {
	if len(piece) == 0 {
		return
	}
	var b *block
	switch last := len(a.waiting) - 1; {
	case kind == reasoningBlock && a.hidesReasoning:
		a.withheld = cmp.Or(a.withheld, &block{kind: kind})
		b = a.withheld
	case last >= 0 && a.waiting[last].kind == kind && !a.waiting[last].ended:
		b = a.waiting[last]
	default:
		b = a.newBlock(kind)
	}
	b.seal.form = form
	a.extend(b, piece)
}

// newCall keeps the target's id if the caller can send it to any target in a later turn.
func (a *Answer) newCall(id, name text, signature text) *block {
	if a.withheld != nil {
		a.waiting, a.withheld = append(a.waiting, a.withheld), nil
	}
	if len(signature) > 0 {
		signed := a.newBlock(reasoningBlock)
		signed.seal, signed.ended = seal{formThoughtSignature, slices.Clone(signature)}, true
	}
	b := a.newBlock(callBlock)
	b.id, b.name = slices.Clone(id), slices.Clone(name)
	if !isPortable(id) || isCounter(id) || a.callIDs[string(id)] {
		b.id = derivedCallID(text(a.id), len(a.callIDs))
	}
	if a.callIDs == nil {
		a.callIDs = map[string]bool{}
	}
	a.callIDs[string(b.id)] = true
	a.hold(len(name) + len(signature))
	return b
}

// advance renders the waiting blocks as far as it can. A chat target may
// interleave its calls, so those behind one that is incomplete wait for it.
func (a *Answer) advance(final bool) {
	for len(a.waiting) > 0 && a.err == nil {
		b, followed := a.waiting[0], len(a.waiting) > 1
		switch {
		case b.kind == callBlock && len(b.name) == 0:
			if final {
				a.fail(errNameless)
			}
			return
		case b.kind == textBlock && !b.opened && a.dropsBlankText && b.text[b.checked:].blank():
			b.checked = len(b.text)
			if followed || final && len(a.rendered) > 0 {
				a.waiting = a.waiting[1:]
				continue
			}
			if !final {
				return
			}
		}
		over := final || followed || b.ended
		if over && b.kind == callBlock {
			over = a.settleCall(b, final)
		}
		a.show(b)
		if !over {
			return
		}
		b.cutShort = final && !followed && a.stop == stopLength
		if a.streamed {
			a.renderer.close(a, b)
		}
		b.ended, a.waiting, a.rendered = true, a.waiting[1:], append(a.rendered, b)
	}
}

func (a *Answer) show(b *block) {
	if !b.opened {
		a.start()
		b.opened, b.index = true, len(a.rendered)
		if a.streamed {
			a.renderer.open(a, b)
		}
	}
	if a.streamed && b.sent < len(b.text) {
		a.renderer.delta(a, b, b.text[b.sent:])
	}
	if b.kind == textBlock && !a.keepsText {
		a.held, b.text = a.held-len(b.text), b.text[:0]
	}
	b.sent = len(b.text)
}

// settleCall reports whether a call can be closed. Broken arguments pass only
// in an answer that says it was cut short, so that no client acts on a part of them.
func (a *Answer) settleCall(b *block, final bool) bool {
	cutShort := final && (a.stop == stopLength || a.stop == stopRefusal)
	switch {
	case cutShort:
	case !final && !b.ended && (b.checked == len(b.text) || bytes.IndexByte(b.text[b.checked:], '}') < 0):
		b.checked = len(b.text)
		return false
	case b.text.blank():
		a.extend(b, text("{}"))
	case !isObject(b.text.appendDecoded(nil)):
		b.checked = len(b.text)
		if final {
			a.fail(errBadArguments)
		}
		return false
	}
	return true
}

func (a *Answer) conclude() {
	if a.stop <= stopCalls && len(a.callIDs) > 0 {
		a.stop = stopCalls
	} else if a.stop == stopCalls {
		a.stop = stopEnd
	}
	a.advance(true)
	a.finished = true
}

package translate

import "slices"

var messagesStops = map[string]stopReason{
	"end_turn": stopEnd, "stop_sequence": stopSequence, "tool_use": stopCalls,
	"max_tokens": stopLength, "model_context_window_exceeded": stopLength, "refusal": stopRefusal,
}

// messagesParser keeps blocks by the target's index, as llama.cpp closes them all only at the end.
type messagesParser struct {
	blocks map[int]*block
	// uncached is the input that Messages counts apart from the cache.
	uncached int
}

func newMessagesParser() parser { return &messagesParser{blocks: map[int]*block{}} }

func (p *messagesParser) whole(a *Answer, message value) {
	content := message.peek("content")
	if !content.isArray() {
		a.fail(errUnreadable)
	}
	a.begin(message.peek("model"))
	for element := range content.children() {
		p.start(a, element).ended = true
	}
	p.stop(a, message)
	p.count(a, message.peek("usage"))
}

func (p *messagesParser) event(a *Answer, event value) {
	index := event.peek("index").count()
	switch string(event.peek("type").text()) {
	case "message_start":
		message := event.peek("message")
		p.count(a, message.peek("usage"))
		a.begin(message.peek("model"))
	case "content_block_start":
		p.blocks[index] = p.start(a, event.peek("content_block"))
	case "content_block_delta":
		p.delta(a, p.blocks[index], event.peek("delta"))
	case "content_block_stop":
		if b := p.blocks[index]; b != nil {
			b.ended = true
		}
	case "message_delta":
		p.stop(a, event.peek("delta"))
		p.count(a, event.peek("usage"))
	}
}

func (*messagesParser) start(a *Answer, content value) *block {
	switch string(content.peek("type").text()) {
	case "text":
		b := a.newBlock(textBlock)
		a.extend(b, content.peek("text").text())
		return b
	case "thinking":
		b := a.newBlock(reasoningBlock)
		b.seal.form = formThinking
		a.extend(b, content.peek("thinking").text())
		a.sign(b, content.peek("signature").text())
		return b
	case "redacted_thinking":
		b := a.newBlock(reasoningBlock)
		b.seal.form = formRedacted
		a.sign(b, content.peek("data").text())
		return b
	case "tool_use":
		b := a.newCall(content.peek("id").text(), content.peek("name").text(), nil)
		if input := content.peek("input"); !input.isEmpty() {
			a.extend(b, appendCompact(nil, input.raw()))
		}
		return b
	}
	a.fail(errUnknownPart)
	return &block{}
}

func (a *Answer) sign(b *block, piece text) {
	a.hold(len(piece))
	b.seal.payload = append(b.seal.payload, piece...)
}

func (*messagesParser) delta(a *Answer, b *block, delta value) {
	switch kind := delta.peek("type"); {
	case kind.is("text_delta") && (b == nil || b.ended):
		// Bedrock's guardrails add text to a block that has stopped.
		a.say(textBlock, "", delta.peek("text").text())
	case b == nil:
		a.fail(errUnreadable)
	case kind.is("text_delta") && b.kind == textBlock:
		a.extend(b, delta.peek("text").text())
	case kind.is("thinking_delta") && b.kind == reasoningBlock && b.ended:
		a.say(reasoningBlock, formThinking, delta.peek("thinking").text())
	case kind.is("thinking_delta") && b.kind == reasoningBlock:
		a.extend(b, delta.peek("thinking").text())
	case kind.is("signature_delta"):
		a.sign(b, delta.peek("signature").text())
	case kind.is("input_json_delta") && b.kind == callBlock && !b.ended:
		a.extend(b, delta.peek("partial_json").text())
	case kind.is("input_json_delta") && delta.peek("partial_json").text().blank():
	default:
		a.fail(errUnknownPart)
	}
}

func (*messagesParser) stop(a *Answer, from value) {
	reason := from.peek("stop_reason")
	if !reason.present() {
		return
	}
	stop, known := messagesStops[string(reason.text())]
	a.stop, a.stopText = stop, slices.Clone(from.peek("stop_sequence").text())
	if !known {
		a.fail(errUnknownEnd)
	}
}

// count takes the figures that are given. A stream's are totals so far, and any may come first or last.
func (p *messagesParser) count(a *Answer, counts value) {
	update := func(total *int, given value) {
		if given.count() > 0 {
			*total = given.count()
		}
	}
	u := &a.usage
	update(&p.uncached, counts.peek("input_tokens"))
	update(&u.cacheRead, counts.peek("cache_read_input_tokens"))
	update(&u.cacheWrite, counts.peek("cache_creation_input_tokens"))
	update(&u.output, counts.peek("output_tokens"))
	update(&u.reasoning, counts.peek("output_tokens_details").peek("thinking_tokens"))
	u.input = p.uncached + u.cacheRead + u.cacheWrite
}

type messagesRenderer struct{}

func newMessagesRenderer(*request) renderer { return messagesRenderer{} }

func (m messagesRenderer) clone() renderer { return m }

var messagesStopReasons = [...]string{stopEnd: "end_turn", stopSequence: "stop_sequence", stopCalls: "tool_use", stopLength: "max_tokens", stopRefusal: "refusal"}

// message leaves the list of its content open.
func (messagesRenderer) message(a *Answer) *output {
	o := &a.out
	o.literal("{")
	o.text("id", text("msg_"), text(a.id))
	o.next(`"type":"message","role":"assistant"`)
	o.text("model", a.model)
	o.next(`"content":[`)
	return o
}

func (m messagesRenderer) start(a *Answer) {
	a.out.event("message_start")
	a.out.key("message")
	o := m.message(a)
	o.literal(`],"stop_reason":null,"stop_sequence":null`)
	m.usage(a)
	o.literal("}")
	o.endEvent()
}

// block writes one whole, or as it is before its deltas.
func (messagesRenderer) block(a *Answer, b *block) {
	o, content := &a.out, b.text
	if a.streamed {
		content = nil
	}
	switch b.kind {
	case reasoningBlock:
		o.literal(`{"type":"thinking"`)
		o.text("thinking", content)
		if a.streamed {
			o.text("signature")
		} else {
			o.text("signature", b.seal.by(a.issuer))
		}
	case callBlock:
		o.literal(`{"type":"tool_use"`)
		o.text("id", b.id)
		o.text("name", b.name)
		o.key("input")
		o.object(content)
	default:
		o.literal(`{"type":"text"`)
		o.text("text", content)
	}
	o.literal("}")
}

func (m messagesRenderer) open(a *Answer, b *block) {
	o := &a.out
	o.event("content_block_start")
	o.number("index", b.index)
	o.key("content_block")
	m.block(a, b)
	o.endEvent()
}

func (m messagesRenderer) delta(a *Answer, b *block, piece text) {
	switch b.kind {
	case reasoningBlock:
		m.typedDelta(a, b, "thinking_delta", "thinking", piece)
	case callBlock:
		m.typedDelta(a, b, "input_json_delta", "partial_json", piece)
	default:
		m.typedDelta(a, b, "text_delta", "text", piece)
	}
}

func (messagesRenderer) typedDelta(a *Answer, b *block, kind, key string, piece text) {
	o := &a.out
	o.event("content_block_delta")
	o.number("index", b.index)
	o.next(`"delta":{`)
	o.word("type", kind)
	o.text(key, piece)
	o.literal("}")
	o.endEvent()
}

func (m messagesRenderer) close(a *Answer, b *block) {
	if b.kind == reasoningBlock {
		m.typedDelta(a, b, "signature_delta", "signature", b.seal.by(a.issuer))
	}
	o := &a.out
	o.event("content_block_stop")
	o.number("index", b.index)
	o.endEvent()
}

func (m messagesRenderer) finish(a *Answer) {
	o := &a.out
	o.event("message_delta")
	o.next(`"delta":{`)
	m.stop(a)
	o.literal("}")
	m.usage(a)
	o.endEvent()
	o.event("message_stop")
	o.endEvent()
}

func (messagesRenderer) ping(a *Answer) {
	a.out.event("ping")
	a.out.endEvent()
}

func (messagesRenderer) stop(a *Answer) {
	a.out.word("stop_reason", messagesStopReasons[a.stop])
	if a.stop == stopSequence {
		a.out.text("stop_sequence", a.stopText)
	} else {
		a.out.next(`"stop_sequence":null`)
	}
}

func (messagesRenderer) usage(a *Answer) {
	o, u := &a.out, a.usage
	o.next(`"usage":{`)
	o.number("input_tokens", max(0, u.input-u.cacheRead-u.cacheWrite))
	o.number("cache_creation_input_tokens", u.cacheWrite)
	o.number("cache_read_input_tokens", u.cacheRead)
	o.number("output_tokens", u.output)
	if u.reasoning > 0 {
		o.next(`"output_tokens_details":{`)
		o.number("thinking_tokens", u.reasoning)
		o.literal("}")
	}
	o.literal("}")
}

func (m messagesRenderer) whole(a *Answer) {
	o := m.message(a)
	for _, b := range a.rendered {
		o.next("")
		m.block(a, b)
	}
	o.literal("]")
	m.stop(a)
	m.usage(a)
	o.literal("}")
}

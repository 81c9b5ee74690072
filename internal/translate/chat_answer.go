package translate

import (
	"cmp"
	"slices"
)

var chatStops = map[string]stopReason{
	"stop": stopEnd, "eos": stopEnd, "eos_token": stopEnd, "end_turn": stopEnd, "stop_sequence": stopEnd,
	"tool_calls": stopCalls, "length": stopLength, "model_length": stopLength, "content_filter": stopRefusal,
}

// chatParser tells one call's deltas from another's.
type chatParser struct {
	byIndex map[int]*chatCall
	last    *chatCall
}

// chatCall has the id that the target gave it.
type chatCall struct {
	id    string
	block *block
}

func newChatParser() parser { return &chatParser{} }

func (p *chatParser) event(a *Answer, chunk value) { p.read(a, chunk, "delta") }

func (p *chatParser) whole(a *Answer, body value) {
	if body.peek("choices").isEmpty() {
		a.fail(errUnreadable)
	}
	p.read(a, body, "message")
}

func (p *chatParser) read(a *Answer, root value, member string) {
	for choice := range root.peek("choices").children() {
		a.begin(root.peek("model"))
		p.message(a, choice.peek(member))
		if reason := choice.peek("finish_reason").text(); len(reason) > 0 {
			// vLLM and SGLang name the stop sequence. OpenAI does not say that there was one.
			p.finish(a, reason, cmp.Or(choice.peek("stop_reason"), choice.peek("matched_stop")).text())
		}
	}
	counts := cmp.Or(root.peek("usage"), root.peek("x_groq").peek("usage"))
	if counts.isEmpty() {
		return
	}
	input, details := counts.peek("prompt_tokens").count(), counts.peek("prompt_tokens_details")
	a.usage = usage{
		input:      input,
		cacheRead:  cmp.Or(details.peek("cached_tokens"), counts.peek("prompt_cache_hit_tokens")).count(),
		cacheWrite: details.peek("cache_write_tokens").count(),
		// Gemini counts its thinking only in the total.
		output:    max(counts.peek("completion_tokens").count(), counts.peek("total_tokens").count()-input),
		reasoning: counts.peek("completion_tokens_details").peek("reasoning_tokens").count(),
	}
}

func (p *chatParser) finish(a *Answer, reason, sequence text) {
	stop, known := chatStops[string(reason)]
	switch {
	case !known:
		a.fail(errUnknownEnd)
	case a.stop == stopRefusal:
	case stop == stopEnd && len(sequence) > 0:
		a.stop, a.stopText = stopSequence, slices.Clone(sequence)
	default:
		a.stop = stop
	}
}

func (p *chatParser) message(a *Answer, message value) {
	// Some servers send the same reasoning under both names.
	if thought := message.peek("reasoning_content").text(); len(thought) > 0 {
		a.say(reasoningBlock, formReasoningContent, thought)
	} else {
		a.say(reasoningBlock, formReasoning, message.peek("reasoning").text())
	}
	content := message.peek("content")
	a.say(textBlock, "", content.text())
	for element := range content.children() {
		switch kind := element.peek("type"); {
		case kind.is("text"):
			a.say(textBlock, "", element.peek("text").text())
		case kind.is("thinking"): // Mistral
			for thought := range element.peek("thinking").children() {
				a.say(reasoningBlock, formThinking, thought.peek("text").text())
			}
		default:
			a.fail(errUnknownPart)
		}
	}
	if refusal := message.peek("refusal").text(); len(refusal) > 0 {
		a.say(refusalBlock, "", refusal)
		a.stop = stopRefusal
	}
	for call := range message.peek("tool_calls").children() {
		p.call(a, call)
	}
	if !message.peek("function_call").isEmpty() || !message.peek("audio").isEmpty() || !message.peek("images").isEmpty() {
		a.fail(errUnknownPart)
	}
}

// call starts another at a new index or, for servers that give none or always 0, at a name with a new id.
func (p *chatParser) call(a *Answer, delta value) {
	function, index := delta.peek("function"), delta.peek("index")
	id, name := delta.peek("id").text(), function.peek("name").text()
	if delta.peek("custom").present() {
		a.fail(errUnknownPart)
	}
	call := p.last
	if index.present() {
		call = p.byIndex[index.count()]
	}
	renamed := call != nil && len(name) > 0 && len(call.block.name) > 0
	if call == nil || !a.streamed || renamed && (len(id) > 0 && string(id) != call.id || len(id) == 0 && !index.present()) {
		signature := delta.peek("extra_content").peek("google").peek("thought_signature").text()
		call = &chatCall{string(id), a.newCall(id, name, signature)}
		if p.byIndex == nil {
			p.byIndex = map[int]*chatCall{}
		}
		p.byIndex[index.count()] = call
	}
	p.last = call
	b := call.block
	if len(b.name) == 0 {
		b.name = slices.Clone(name)
	} else if len(name) > 0 && string(name) != string(b.name) {
		a.fail(errUnreadable)
	}
	arguments := function.peek("arguments")
	piece := arguments.text()
	if arguments.isObject() {
		piece = appendCompact(nil, arguments.raw())
	}
	if !b.ended {
		a.extend(b, piece)
	} else if !piece.blank() {
		a.fail(errBadArguments)
	}
}

type chatRenderer struct {
	wantsUsage bool
	// calls and thoughts count the blocks of each kind that are closed.
	calls, thoughts int
}

func newChatRenderer(r *request) renderer { return &chatRenderer{wantsUsage: r.wantsUsage} }

func (c *chatRenderer) clone() renderer { return new(*c) }

var chatFinishReasons = [...]string{stopEnd: "stop", stopSequence: "stop", stopCalls: "tool_calls", stopLength: "length", stopRefusal: "content_filter"}

var chatTextFields = [...]string{textBlock: "content", refusalBlock: "refusal", reasoningBlock: "reasoning_content"}

func (*chatRenderer) envelope(a *Answer, object string) *output {
	o := &a.out
	o.literal("{")
	o.text("id", text("chatcmpl-"), text(a.id))
	o.word("object", object)
	o.number("created", a.created)
	o.text("model", a.model)
	o.next(`"choices":[`)
	return o
}

// chunk writes one whose delta has the members that fill writes.
func (c *chatRenderer) chunk(a *Answer, finishReason string, fill func(*output)) {
	a.out.literal("data: ")
	o := c.envelope(a, "chat.completion.chunk")
	o.literal(`{"index":0,"delta":{`)
	fill(o)
	o.literal(`},"logprobs":null`)
	if finishReason == "" {
		o.next(`"finish_reason":null`)
	} else {
		o.word("finish_reason", finishReason)
	}
	o.literal("}]")
	o.endEvent()
}

func (c *chatRenderer) start(a *Answer) {
	c.chunk(a, "", func(o *output) { o.literal(`"role":"assistant","content":""`) })
}

func (c *chatRenderer) open(a *Answer, b *block) {
	if b.kind != callBlock {
		return
	}
	c.chunk(a, "", func(o *output) {
		o.literal(`"tool_calls":[{`)
		o.number("index", c.calls)
		c.call(o, b, nil)
		o.literal("}]")
	})
}

func (*chatRenderer) call(o *output, b *block, arguments text) {
	o.text("id", b.id)
	o.next(`"type":"function","function":{`)
	o.text("name", b.name)
	o.text("arguments", arguments)
	o.literal("}")
}

func (c *chatRenderer) delta(a *Answer, b *block, piece text) {
	c.chunk(a, "", func(o *output) {
		if b.kind != callBlock {
			o.text(chatTextFields[b.kind], piece)
			return
		}
		o.literal(`"tool_calls":[{`)
		o.number("index", c.calls)
		o.next(`"function":{`)
		o.text("arguments", piece)
		o.literal("}}]")
	})
}

func (c *chatRenderer) close(a *Answer, b *block) {
	switch b.kind {
	case callBlock:
		c.calls++
	case reasoningBlock:
		c.chunk(a, "", func(o *output) {
			o.literal(`"reasoning_details":[`)
			c.detail(a, b)
			o.literal("]")
		})
	}
}

// detail gives reasoning whole, with its seal, as OpenRouter's clients keep it for the next turn.
func (c *chatRenderer) detail(a *Answer, b *block) {
	o := &a.out
	o.next(`{"type":"reasoning.text"`)
	o.number("index", c.thoughts)
	o.text("text", b.text)
	o.text("signature", b.seal.by(a.issuer))
	o.literal("}")
	c.thoughts++
}

func (c *chatRenderer) finish(a *Answer) {
	c.chunk(a, chatFinishReasons[a.stop], func(*output) {})
	if c.wantsUsage {
		a.out.literal("data: ")
		c.envelope(a, "chat.completion.chunk").literal("]")
		c.usage(a)
		a.out.endEvent()
	}
	a.out.literal("data: [DONE]\n\n")
}

// pingComment keeps a stream alive on the APIs that have no event for that.
const pingComment = ": ping\n\n"

func (*chatRenderer) ping(a *Answer) { a.out.literal(pingComment) }

func (*chatRenderer) usage(a *Answer) {
	o, u := &a.out, a.usage
	o.next(`"usage":{`)
	o.number("prompt_tokens", u.input)
	o.number("completion_tokens", u.output)
	o.number("total_tokens", u.input+u.output)
	o.next(`"prompt_tokens_details":{`)
	o.number("cached_tokens", u.cacheRead)
	o.number("cache_write_tokens", u.cacheWrite)
	o.literal(`},"completion_tokens_details":{`)
	o.number("reasoning_tokens", u.reasoning)
	o.literal("}}")
}

func (c *chatRenderer) whole(a *Answer) {
	var blocks [callBlock + 1][]*block
	var texts [callBlock + 1][]text
	for _, b := range a.rendered {
		blocks[b.kind], texts[b.kind] = append(blocks[b.kind], b), append(texts[b.kind], b.text)
	}
	o := c.envelope(a, "chat.completion")
	o.literal(`{"index":0,"message":{"role":"assistant"`)
	for kind, field := range chatTextFields {
		if texts[kind] != nil || kind == int(textBlock) && blocks[callBlock] == nil {
			o.text(field, texts[kind]...)
		} else if kind != int(reasoningBlock) {
			o.key(field)
			o.literal("null")
		}
	}
	if blocks[reasoningBlock] != nil {
		o.next(`"reasoning_details":[`)
		for _, b := range blocks[reasoningBlock] {
			c.detail(a, b)
		}
		o.literal("]")
	}
	if blocks[callBlock] != nil {
		o.next(`"tool_calls":[`)
		for _, b := range blocks[callBlock] {
			o.next("{")
			c.call(o, b, b.text)
			o.literal("}")
		}
		o.literal("]")
	}
	o.literal(`},"logprobs":null`)
	o.word("finish_reason", chatFinishReasons[a.stop])
	o.literal("}]")
	c.usage(a)
	o.literal("}")
}

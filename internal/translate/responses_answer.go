package translate

import (
	"cmp"
	"slices"
	"strconv"
)

// responsesRenderer makes an item of each block.
type responsesRenderer struct {
	// settings are the members in which a response repeats its request.
	settings []byte
	// tools has, by the target's name, those that are more than a plain function to the caller.
	tools    map[string]tool
	sequence int
}

func (r *responsesRenderer) clone() renderer { return new(*r) }

// repeatedSettings are those members, each with its value where the request has none.
var repeatedSettings = [][2]string{
	{"instructions", "null"}, {"max_output_tokens", "null"}, {"metadata", "{}"}, {"parallel_tool_calls", "true"},
	{"reasoning", "null"}, {"temperature", "null"}, {"text", `{"format":{"type":"text"}}`}, {"tool_choice", `"auto"`},
	{"tools", "[]"}, {"top_p", "null"},
}

func newResponsesRenderer(r *request) renderer {
	var settings output
	for _, setting := range repeatedSettings {
		settings.key(setting[0])
		if given := r.root.peek(setting[0]); given.present() {
			settings.write(given.raw())
		} else {
			settings.literal(setting[1])
		}
	}
	// An event's data is one line.
	settings.bytes = slices.DeleteFunc(settings.bytes, isLineEnd)
	tools := map[string]tool{}
	for _, t := range r.tools {
		if len(t.group) > 0 || t.kind != functionTool {
			tools[string(t.name)] = tool{kind: t.kind, group: slices.Clone(t.group), member: slices.Clone(t.member)}
		}
	}
	return &responsesRenderer{settings: settings.bytes, tools: tools}
}

func (r *responsesRenderer) event(a *Answer, name string) *output {
	o := &a.out
	o.event(name)
	o.number("sequence_number", r.sequence)
	r.sequence++
	return o
}

// response says that it is not stored, since no target could follow it up.
func (r *responsesRenderer) response(a *Answer, status string) {
	o := &a.out
	o.literal("{")
	o.text("id", text("resp_"), text(a.id))
	o.next(`"object":"response","store":false,"error":null`)
	o.number("created_at", a.created)
	o.word("status", status)
	o.text("model", a.model)
	switch {
	case status != "incomplete":
		o.next(`"incomplete_details":null`)
	case a.stop == stopLength:
		o.next(`"incomplete_details":{"reason":"max_output_tokens"}`)
	default:
		o.next(`"incomplete_details":{"reason":"content_filter"}`)
	}
	o.next(`"output":[`)
	for _, b := range a.rendered {
		o.next("")
		r.item(a, b, true)
	}
	o.literal("],")
	o.write(r.settings)
	if status == "in_progress" {
		o.literal(`,"usage":null}`)
		return
	}
	o.next(`"usage":{`)
	o.number("input_tokens", a.usage.input)
	o.number("output_tokens", a.usage.output)
	o.number("total_tokens", a.usage.input+a.usage.output)
	o.next(`"input_tokens_details":{`)
	o.number("cached_tokens", a.usage.cacheRead)
	o.number("cache_write_tokens", a.usage.cacheWrite)
	o.literal(`},"output_tokens_details":{`)
	o.number("reasoning_tokens", a.usage.reasoning)
	o.literal("}}}")
}

// status counts a refusal in the model's own words as a complete answer, as OpenAI does.
func (*responsesRenderer) status(a *Answer) string {
	explained := slices.ContainsFunc(a.rendered, func(b *block) bool { return b.kind == refusalBlock })
	if a.stop == stopLength || a.stop == stopRefusal && !explained {
		return "incomplete"
	}
	return "completed"
}

var itemPrefixes = [...]string{textBlock: "msg_", refusalBlock: "msg_", reasoningBlock: "rs_", callBlock: ""}

// callShapes has what differs between the items of each kind of tool. OpenAI checks the prefix of an id that comes back.
var callShapes = [...]struct{ itemType, prefix string }{
	functionTool: {"function_call", "fc_"}, customTool: {"custom_tool_call", "ctc_"}, searchTool: {"tool_search_call", "tsc_"},
}

// toolKind is functionTool for a block that is no call.
func (r *responsesRenderer) toolKind(b *block) toolKind { return r.tools[string(b.name)].kind }

func (r *responsesRenderer) itemID(a *Answer, key string, b *block) {
	var digits [20]byte
	prefix := cmp.Or(itemPrefixes[b.kind], callShapes[r.toolKind(b)].prefix)
	a.out.text(key, text(prefix), text(a.id), strconv.AppendInt(digits[:0], int64(b.index), 10))
}

func (r *responsesRenderer) item(a *Answer, b *block, done bool) {
	o, status := &a.out, "in_progress"
	if done && b.cutShort {
		status = "incomplete"
	} else if done {
		status = "completed"
	}
	o.literal("{")
	r.itemID(a, "id", b)
	switch b.kind {
	case callBlock:
		o.word("status", status)
		r.call(a, b, done)
	case reasoningBlock:
		o.next(`"type":"reasoning","summary":[`)
		if done && len(b.text) > 0 {
			r.part(o, b, b.text)
		}
		o.literal("]")
		if done {
			o.text("encrypted_content", b.seal.by(a.issuer))
		}
	default:
		o.word("status", status)
		o.next(`"type":"message","role":"assistant","content":[`)
		if done {
			r.part(o, b, b.text)
		}
		o.literal("]")
	}
	o.literal("}")
}

func (r *responsesRenderer) call(a *Answer, b *block, done bool) {
	o, kind := &a.out, r.toolKind(b)
	o.word("type", callShapes[kind].itemType)
	o.text("call_id", b.id)
	var arguments text
	if done {
		arguments = b.text
	}
	switch kind {
	case functionTool:
		r.name(o, b)
		o.text("arguments", arguments)
	case customTool:
		r.name(o, b)
		input, _ := customInput(arguments)
		o.text("input", input)
	case searchTool:
		o.word("execution", "client")
		o.key("arguments")
		o.object(arguments)
	}
}

// check fails an answer in which a custom tool is given more than its text.
func (r *responsesRenderer) check(a *Answer, b *block) (input text, ok bool) {
	if r.toolKind(b) != customTool {
		return nil, true
	}
	input, ok = customInput(b.text)
	if !ok && !b.cutShort {
		a.fail(errBadArguments)
	}
	return input, a.err == nil
}

func (r *responsesRenderer) name(o *output, b *block) {
	if t := r.tools[string(b.name)]; len(t.group) > 0 {
		o.text("namespace", t.group)
		o.text("name", t.member)
	} else {
		o.text("name", b.name)
	}
}

// responsesShapes has what differs between the events of each kind of block.
var responsesShapes = [...]struct{ partEvent, textEvent, index, partStart, textKey string }{
	textBlock:      {"response.content_part", "response.output_text", "content_index", `{"type":"output_text","annotations":[],"logprobs":[]`, "text"},
	refusalBlock:   {"response.content_part", "response.refusal", "content_index", `{"type":"refusal"`, "refusal"},
	reasoningBlock: {"response.reasoning_summary_part", "response.reasoning_summary_text", "summary_index", `{"type":"summary_text"`, "text"},
	callBlock:      {textEvent: "response.function_call_arguments", textKey: "arguments"},
}

func (*responsesRenderer) part(o *output, b *block, content text) {
	shape := &responsesShapes[b.kind]
	o.literal(shape.partStart)
	o.text(shape.textKey, content)
	o.literal("}")
}

// inItem starts an event about what is inside an item.
func (r *responsesRenderer) inItem(a *Answer, name string, b *block) *output {
	o := r.event(a, name)
	r.itemID(a, "item_id", b)
	o.number("output_index", b.index)
	if index := responsesShapes[b.kind].index; index != "" {
		o.number(index, 0)
	}
	return o
}

func (r *responsesRenderer) itemEvent(a *Answer, name string, b *block, done bool) {
	o := r.event(a, name)
	o.number("output_index", b.index)
	o.key("item")
	r.item(a, b, done)
	o.endEvent()
}

func (r *responsesRenderer) partEvent(a *Answer, stage string, b *block, content text) {
	o := r.inItem(a, responsesShapes[b.kind].partEvent+stage, b)
	o.key("part")
	r.part(o, b, content)
	o.endEvent()
}

func (r *responsesRenderer) textEvent(a *Answer, stage string, b *block, key string, content text) {
	o := r.inItem(a, responsesShapes[b.kind].textEvent+stage, b)
	o.text(key, content)
	if b.kind == textBlock {
		o.next(`"logprobs":[]`)
	} else if b.kind == callBlock && stage == ".done" {
		r.name(o, b)
	}
	o.endEvent()
}

func (r *responsesRenderer) responseEvent(a *Answer, name, status string) {
	r.event(a, name).key("response")
	r.response(a, status)
	a.out.endEvent()
}

func (r *responsesRenderer) start(a *Answer) {
	a.hold(len(r.settings))
	r.responseEvent(a, "response.created", "in_progress")
	r.responseEvent(a, "response.in_progress", "in_progress")
}

func (r *responsesRenderer) open(a *Answer, b *block) {
	r.itemEvent(a, "response.output_item.added", b, false)
	if b.kind == textBlock || b.kind == refusalBlock {
		r.partEvent(a, ".added", b, nil)
	}
}

// delta gives reasoning its part only now, as some has no text. Only a function's arguments mean anything in pieces.
func (r *responsesRenderer) delta(a *Answer, b *block, piece text) {
	if r.toolKind(b) != functionTool {
		return
	}
	if b.kind == reasoningBlock && b.sent == 0 {
		r.partEvent(a, ".added", b, nil)
	}
	r.textEvent(a, ".delta", b, "delta", piece)
}

func (r *responsesRenderer) close(a *Answer, b *block) {
	input, ok := r.check(a, b)
	switch kind := r.toolKind(b); {
	case !ok:
		return
	case kind == customTool:
		r.inItem(a, "response.custom_tool_call_input.delta", b).text("delta", input)
		a.out.endEvent()
		r.inItem(a, "response.custom_tool_call_input.done", b).text("input", input)
		a.out.endEvent()
	case kind == functionTool && (b.kind != reasoningBlock || len(b.text) > 0):
		r.textEvent(a, ".done", b, responsesShapes[b.kind].textKey, b.text)
		if b.kind != callBlock {
			r.partEvent(a, ".done", b, b.text)
		}
	}
	r.itemEvent(a, "response.output_item.done", b, true)
}

func (r *responsesRenderer) finish(a *Answer) {
	status := r.status(a)
	r.responseEvent(a, "response."+status, status)
}

func (*responsesRenderer) ping(a *Answer) { a.out.literal(pingComment) }

func (r *responsesRenderer) whole(a *Answer) {
	for _, b := range a.rendered {
		r.check(a, b)
	}
	r.response(a, r.status(a))
}

package translate

import (
	"cmp"
	"slices"
)

// attribution begins a first system block that Anthropic takes out before the model reads it.
const attribution = "x-anthropic-billing-header:"

func readMessages(r *request, root value) {
	r.addContent(root.content("system"), part{role: systemRole}, readMessagesPart)
	if len(r.parts) > 0 && r.parts[0].text.hasPrefix(attribution) && root.peek("system").isArray() {
		r.parts = slices.Delete(r.parts, 0, 1)
	}
	config := root.object("output_config")
	r.readEffort(config.string("effort"))
	r.prompt, r.prefill = root.array("messages"), true
	for message := range r.prompt.children() {
		r.readMessagesMessage(message)
	}
	r.readThinking(root.object("thinking"))
	for definition := range root.array("tools").children() {
		if kind := definition.string("type"); kind.present() && !kind.is("custom") {
			r.refuseType(definition)
			continue
		}
		r.tools = append(r.tools, tool{
			name: r.need(definition, "name"), description: definition.string("description").text(),
			schema: definition.whole("input_schema"), strict: definition.boolean("strict"), cache: definition.whole("cache_control"),
			deferred: definition.boolean("defer_loading").isTrue(),
		})
	}
	r.readMessagesToolChoice(root.object("tool_choice"))
	r.hideUnloadedTools()
	if at := cmp.Or(config.object("format"), root.object("output_format")); at.present() {
		r.format = format{at: at, schema: at.whole("schema"), strict: true}
		if !at.string("type").is("json_schema") || !r.format.schema.present() {
			r.refuse(at, noEquivalent)
		}
	}
	for edit := range root.object("context_management").array("edits").children() {
		// Whatever this one keeps, a target gets only the reasoning that it can use.
		if !edit.string("type").is("clear_thinking_20251015") {
			r.refuseType(edit)
		}
	}
	r.readLimit(root.number("max_tokens"))
	r.readStop(root.array("stop_sequences"))
	r.temperature, r.topP, r.topK = root.number("temperature"), root.number("top_p"), root.number("top_k")
	r.user, r.cacheAll = root.whole("metadata").peek("user_id"), root.whole("cache_control")
}

func (r *request) readMessagesMessage(message value) {
	content, base := message.content("content"), part{}
	switch role := message.string("role"); string(role.text()) {
	case "system":
		r.readEffort(message.object("output_config").string("effort"))
	case "user":
		base.role = userRole
	case "assistant":
		base.role = assistantRole
	default:
		r.refuse(cmp.Or(role, message), "is not a known role")
	}
	if !content.isArray() {
		r.addContent(content, base, readMessagesPart)
	}
	for block := range content.children() {
		p, assistant := base, base.role == assistantRole
		p.cache = block.whole("cache_control")
		switch kind := block.string("type"); {
		case kind.is("tool_result") && base.role == userRole:
			p.label, p.failed = r.need(block, "tool_use_id"), block.boolean("is_error").isTrue()
			r.addResult(p, block.content("content"), readMessagesPart)
			continue
		case kind.is("tool_use") && assistant:
			p.kind, p.label, p.name, p.extra = callPart, r.need(block, "id"), r.need(block, "name"), block.whole("input")
		case kind.is("thinking") && assistant:
			p.kind, p.text, p.label = reasoningPart, block.string("thinking").text(), block.string("signature").text()
		case kind.is("redacted_thinking") && assistant:
			p.kind, p.label = reasoningPart, block.string("data").text()
		case !readMessagesPart(r, block, &p), p.kind != textPart && base.role != userRole:
			r.refuseType(block)
		}
		r.add(p)
	}
}

func readMessagesPart(r *request, block value, p *part) bool {
	p.cache = block.whole("cache_control")
	switch string(block.string("type").text()) {
	case "text":
		p.text = r.need(block, "text")
		return true
	case "tool_reference":
		p.text = r.setLoaded(r.need(block, "tool_name"), true)
		return true
	case "tool_addition", "tool_removal":
		changed := block.object("tool")
		p.text = r.setLoaded(changed.string("name").text(), block.peek("type").is("tool_addition"))
		return changed.string("type").is("tool_reference")
	case "image":
		p.kind = imagePart
	case "document":
		p.kind, p.name = filePart, block.string("title").text()
	default:
		return false
	}
	switch source := block.object("source"); {
	case source.string("type").is("base64"):
		p.text, p.label = r.need(source, "data"), r.need(source, "media_type")
	case source.string("type").is("url") && p.kind == imagePart:
		p.text = r.need(source, "url")
	default:
		return false
	}
	return true
}

// readThinking comes after the effort, which it overrules only to turn reasoning off.
func (r *request) readThinking(thinking value) {
	kind := thinking.string("type")
	r.reasoning.hidden = thinking.string("display").is("omitted") || !thinking.present()
	switch {
	case !thinking.present(), kind.is("adaptive"):
	case kind.is("disabled"), kind.is("between_tools"):
		r.reasoning = reasoning{at: thinking, effort: "none", hidden: true}
	case kind.is("enabled"):
		budget := thinking.number("budget_tokens").count()
		r.reasoning.at, r.reasoning.effort = cmp.Or(r.reasoning.at, thinking), cmp.Or(r.reasoning.effort, effortFor(budget))
	default:
		r.refuse(thinking, noEquivalent)
	}
}

// thinkingBudgets stand for the efforts on models that take a number of tokens.
var thinkingBudgets = map[string]int{"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 32768}

func effortFor(budget int) string {
	switch {
	case budget < 2*thinkingBudgets["low"]:
		return "low"
	case budget < thinkingBudgets["high"]:
		return "medium"
	}
	return "high"
}

func (r *request) readMessagesToolChoice(choice value) {
	r.toolChoice.at = choice
	switch kind := choice.string("type"); {
	case !choice.present():
	case kind.is("auto"), kind.is("none"):
		r.toolChoice.mode = string(kind.text())
	case kind.is("any"):
		r.toolChoice.mode = "required"
	case kind.is("tool"):
		r.toolChoice.mode, r.toolChoice.name = "required", r.need(choice, "name")
	default:
		r.refuse(choice, noEquivalent)
	}
	if choice.boolean("disable_parallel_tool_use").isTrue() {
		r.parallel = no
	}
}

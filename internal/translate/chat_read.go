package translate

import "cmp"

func readChat(r *request, root value) {
	r.prompt = root.array("messages")
	for message := range r.prompt.children() {
		r.readChatMessage(message)
	}
	for definition := range root.array("tools").children() {
		function := definition.object("function")
		if !definition.string("type").is("function") || !function.present() {
			r.refuseType(definition)
			continue
		}
		t := r.readFunction(function)
		t.cache = definition.whole("cache_control")
		r.tools = append(r.tools, t)
	}
	r.readSettings(root)
	if choice := root.object("tool_choice"); choice.present() {
		r.toolChoice = toolChoice{choice, "required", choice.object("function").string("name").text()}
		if !choice.string("type").is("function") || r.toolChoice.name == nil {
			r.refuse(choice, noEquivalent)
		}
	}
	format := root.object("response_format")
	r.readFormat(format, format.object("json_schema"))
	r.readLimit(cmp.Or(root.number("max_completion_tokens"), root.number("max_tokens")))
	r.readStop(root.content("stop"))
	r.readEffort(cmp.Or(root.string("reasoning_effort"), root.object("reasoning").string("effort")))
	r.topK, r.verbosity, r.cacheAll = root.number("top_k"), root.string("verbosity"), root.whole("cache_control")
	r.wantsUsage = cmp.Or(root.object("stream_options").boolean("include_usage"), root.object("usage").boolean("include")).isTrue()
}

func (r *request) readChatMessage(message value) {
	content, before := message.content("content"), len(r.parts)
	switch role := message.string("role"); string(role.text()) {
	case "system", "developer":
		r.addContent(content, part{role: systemRole}, readChatPart)
	case "user":
		r.addContent(content, part{role: userRole}, readChatPart)
	case "assistant":
		r.readChatAssistant(message, content)
	case "tool":
		message.string("name") // the call has it
		r.addResult(part{label: r.need(message, "tool_call_id")}, content, readChatPart)
	default:
		r.refuse(cmp.Or(role, message), "is not a known role")
	}
	if cache := message.whole("cache_control"); cache.present() && len(r.parts) > before {
		r.parts[len(r.parts)-1].cache = cache
	}
}

func (r *request) readChatAssistant(message, content value) {
	for detail := range message.array("reasoning_details").children() {
		r.add(part{role: assistantRole, kind: reasoningPart, text: detail.peek("text").text(), label: detail.peek("signature").text()})
	}
	message.object("extra_content").object("google")
	r.addContent(content, part{role: assistantRole}, readChatPart)
	r.add(part{role: assistantRole, text: message.string("refusal").text()})
	for call := range message.array("tool_calls").children() {
		function := call.object("function")
		if kind := call.string("type"); kind.present() && !kind.is("function") || !function.present() {
			r.refuseType(call)
			continue
		}
		call.object("extra_content").object("google")
		r.add(part{
			role: assistantRole, kind: callPart, label: r.need(call, "id"), name: r.need(function, "name"),
			text: function.string("arguments").text(), cache: call.whole("cache_control"),
		})
	}
}

func readChatPart(r *request, element value, p *part) bool {
	p.cache = cmp.Or(element.whole("cache_control"), element.whole("prompt_cache_breakpoint"))
	switch string(element.string("type").text()) {
	case "text":
		p.text = r.need(element, "text")
	case "refusal":
		p.text = r.need(element, "refusal")
	case "image_url":
		image := element.object("image_url")
		url := cmp.Or(image.string("url"), element.string("image_url"))
		p.kind, p.extra = imagePart, image.string("detail")
		r.readURL(p, url)
		return url.present()
	case "file":
		return r.readFile(p, element.object("file"))
	default:
		return false
	}
	return true
}

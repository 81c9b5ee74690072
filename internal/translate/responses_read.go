package translate

import (
	"cmp"
	"slices"
)

func readResponses(r *request, root value) {
	r.add(part{role: systemRole, text: root.string("instructions").text()})
	r.prompt = root.content("input")
	r.add(part{role: userRole, text: r.prompt.text()})
	for definition := range root.array("tools").children() {
		r.tools = append(r.tools, r.readResponsesTool(definition, value{})...)
	}
	for item := range r.prompt.children() {
		r.readResponsesItem(item)
	}
	r.readSettings(root)
	if choice := root.object("tool_choice"); choice.present() {
		r.toolChoice = toolChoice{choice, "required", choice.string("name").text()}
		if kind := choice.string("type"); !kind.is("function") && !kind.is("custom") || r.toolChoice.name == nil {
			r.refuse(choice, noEquivalent)
		}
	}
	output := root.object("text")
	format := output.object("format")
	r.readFormat(format, format)
	r.verbosity = output.string("verbosity")
	r.readLimit(root.number("max_output_tokens"))
	r.readEffort(root.object("reasoning").string("effort"))
}

func (r *request) readResponsesItem(item value) {
	switch kind := item.string("type"); {
	case kind.is("message"), !kind.present():
		r.readResponsesMessage(item)
	case kind.is("function_call"):
		r.addResponsesCall(item, item.string("arguments").text())
	case kind.is("custom_tool_call"):
		r.addResponsesCall(item, customArguments(item.string("input")))
	case kind.is("tool_search_call") && item.string("execution").is("client"):
		r.add(part{role: assistantRole, kind: callPart, label: r.need(item, "call_id"), name: text(searchToolName), extra: item.whole("arguments")})
	case kind.is("tool_search_output") && item.string("execution").is("client"):
		r.readSearchOutput(item)
	case kind.is("function_call_output"), kind.is("custom_tool_call_output"):
		item.string("name") // the call has both
		item.string("namespace")
		r.addResult(part{label: r.need(item, "call_id")}, item.content("output"), readResponsesPart)
	case kind.is("reasoning"):
		p := part{role: assistantRole, kind: reasoningPart, label: item.string("encrypted_content").text()}
		summary, content := item.array("summary"), item.array("content")
		if p.text = joinedTexts(content); p.text == nil {
			p.text = joinedTexts(summary)
		}
		r.add(p)
	default:
		r.refuseType(item)
	}
}

func (r *request) addResponsesCall(item value, arguments text) {
	r.add(part{
		role: assistantRole, kind: callPart, label: r.need(item, "call_id"), text: arguments,
		name: flatName(item.string("namespace").text(), r.need(item, "name")),
	})
}

func joinedTexts(list value) (joined text) {
	for element := range list.children() {
		if piece := element.peek("text").text(); joined == nil {
			joined = slices.Clip(piece)
		} else {
			joined = append(append(joined, paragraphBreak...), piece...)
		}
	}
	return joined
}

func (r *request) readResponsesMessage(item value) {
	var base part
	switch role := item.string("role"); string(role.text()) {
	case "system", "developer":
	case "user":
		base.role = userRole
	case "assistant":
		base.role = assistantRole
	default:
		r.refuse(cmp.Or(role, item), "is not a known role")
	}
	r.addContent(item.content("content"), base, readResponsesPart)
}

func readResponsesPart(r *request, element value, p *part) bool {
	p.cache = element.whole("prompt_cache_breakpoint")
	switch string(element.string("type").text()) {
	case "input_text", "output_text":
		p.text = r.need(element, "text")
	case "refusal":
		p.text = r.need(element, "refusal")
	case "input_image":
		url := element.string("image_url")
		p.kind, p.extra = imagePart, element.string("detail")
		r.readURL(p, url)
		return url.present()
	case "input_file":
		return r.readFile(p, element)
	default:
		return false
	}
	return true
}

package translate

import (
	"cmp"
	"slices"
)

func readResponses(r *request, root value) {
	r.add(part{role: systemRole, text: root.string("instructions").text()})
	r.prompt = root.content("input")
	r.add(part{role: userRole, text: r.prompt.text()})
	for item := range r.prompt.children() {
		r.readResponsesItem(item)
	}
	for definition := range root.array("tools").children() {
		r.readResponsesTool(definition, value{})
	}
	r.readSettings(root)
	if choice := root.object("tool_choice"); choice.present() {
		r.toolChoice = toolChoice{choice, "required", choice.string("name").text()}
		if !choice.string("type").is("function") || r.toolChoice.name == nil {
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
		r.add(part{
			role: assistantRole, kind: callPart, label: r.need(item, "call_id"), text: item.string("arguments").text(),
			name: flatName(item.string("namespace").text(), r.need(item, "name")),
		})
	case kind.is("function_call_output"):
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

// readResponsesTool gives each function of a namespace the name and description of both.
func (r *request) readResponsesTool(definition, namespace value) {
	switch kind := definition.string("type"); {
	case kind.is("function"):
		t := r.readFunction(definition)
		if namespace.present() {
			t.group, t.member = r.need(namespace, "name"), t.name
			t.name = flatName(t.group, t.member)
			if about := namespace.string("description").text(); len(about) > 0 {
				r.repeated += len(about)
				if r.repeated > mostRepeated {
					r.refuse(namespace, "repeats too long a description for too many functions")
					return
				}
				t.description = slices.Concat(about, text(paragraphBreak), t.description)
			}
		}
		r.tools = append(r.tools, t)
	case kind.is("namespace") && !namespace.present():
		definition.string("name")
		definition.string("description")
		for member := range definition.array("tools").children() {
			r.readResponsesTool(member, definition)
		}
	default:
		r.refuseType(definition)
	}
}

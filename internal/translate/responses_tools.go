package translate

import "slices"

// toolKind is what a Responses caller takes a tool for. A target gets each kind as a function.
type toolKind uint8

const (
	functionTool toolKind = iota
	// customTool takes free text, which becomes the one argument of a function.
	customTool
	// searchTool is the caller's own search for more tools.
	searchTool
)

const searchToolName, customArgument = "tool_search", "input"

// customSchema is that of a custom tool's function.
var customSchema = func() value {
	d := new(document)
	d.index([]byte(`{"type":"object","properties":{"` + customArgument + `":{"type":"string"}},"required":["` + customArgument + `"],"additionalProperties":false}`))
	return d.root()
}()

// readResponsesTool returns the tools of a definition. Those of a namespace get the name and description of both.
func (r *request) readResponsesTool(definition, namespace value) []tool {
	var t tool
	switch kind := definition.string("type"); {
	case kind.is("function"):
		t = r.readFunction(definition)
	case kind.is("custom"):
		t = r.readCustomTool(definition)
	case kind.is("tool_search") && definition.string("execution").is("client"):
		t = tool{kind: searchTool, name: text(searchToolName), description: definition.string("description").text(), schema: definition.whole("parameters")}
	case kind.is("namespace") && !namespace.present():
		definition.string("name")
		definition.string("description")
		var members []tool
		for member := range definition.array("tools").children() {
			members = append(members, r.readResponsesTool(member, definition)...)
		}
		return members
	default:
		r.refuseType(definition)
		return nil
	}
	t.member = t.name
	if !namespace.present() {
		return []tool{t}
	}
	t.group = r.need(namespace, "name")
	t.name = flatName(t.group, t.member)
	if about := namespace.string("description").text(); len(about) > 0 {
		r.repeated += len(about)
		if r.repeated > mostRepeated {
			r.refuse(namespace, "repeats too long a description for too many functions")
			return nil
		}
		t.description = slices.Concat(about, text(paragraphBreak), t.description)
	}
	return []tool{t}
}

// readCustomTool refuses a grammar, which no function can enforce. One that is ignored is still told to the model.
func (r *request) readCustomTool(definition value) tool {
	if format := definition.object("format"); format.present() && !format.string("type").is("text") {
		r.refuse(format, "cannot be enforced there")
	}
	t := tool{kind: customTool, name: r.need(definition, "name"), schema: customSchema}
	t.description = slices.Concat(definition.string("description").text(), text(paragraphBreak+`Give the whole text as the argument \"`+customArgument+`\".`))
	if grammar := definition.peekOmitted("format").peek("definition").text(); len(grammar) > 0 {
		t.description = slices.Concat(t.description, text(` It must follow this grammar:\n`), grammar)
	}
	return t
}

// customArguments wraps the free text of a custom tool's call.
func customArguments(input value) text {
	if !input.present() {
		return nil
	}
	return append(appendCompact(text(`{\"`+customArgument+`\":`), input.raw()), '}')
}

// customInput takes that text out of a function's arguments. It fails if they hold anything else.
func customInput(arguments text) (input text, ok bool) {
	var d document
	if decoded := arguments.appendDecoded(nil); !isObject(decoded) || !d.index(decoded) {
		return nil, false
	}
	given := d.root().string(customArgument)
	for range d.unread() {
		return nil, false
	}
	return given.text(), given.present()
}

// readSearchOutput offers the tools that the caller's search has found, each once.
func (r *request) readSearchOutput(item value) {
	r.add(part{role: userRole, kind: resultPart, label: r.need(item, "call_id")})
	said := part{role: userRole, inResult: true, text: text("No tool was found.")}
	before := len(r.parts)
	for definition := range item.array("tools").children() {
		for _, t := range r.readResponsesTool(definition, value{}) {
			if !r.loaded[string(t.name)] {
				r.tools = append(r.tools, t)
			}
			said.text = r.setLoaded(t.name, true)
			r.add(said)
		}
	}
	if len(r.parts) == before {
		r.add(said)
	}
}

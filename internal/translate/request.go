package translate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"
)

// request is what a caller asks, in terms that belong to no API. A value stands where
// the caller wrote it, so that a writer which cannot carry it can name the field.
type request struct {
	refusal
	root value

	stream, wantsUsage bool
	// prompt is the field that holds the turns.
	prompt value
	// parts is the conversation, in order. Neighbours of one role make a turn.
	parts []part
	// prefill says that a final assistant turn is to be continued.
	prefill bool
	// repeated counts the bytes that had to be copied more than once.
	repeated int

	tools      []tool
	toolChoice toolChoice
	// loaded has the tools that the conversation has loaded or, if false, removed.
	loaded map[string]bool
	// parallel is whether several tools may be called at once.
	parallel tristate
	format   format

	limit                    int
	temperature, topP, topK  value
	stop                     []value
	reasoning                reasoning
	verbosity                value
	user, cacheKey, cacheAll value
}

type tristate uint8

const (
	unsaid tristate = iota
	yes
	no
)

type role uint8

const (
	// systemRole is the text before the first turn. Later system text is a part of a user's turn.
	systemRole role = iota
	userRole
	assistantRole
)

type partKind uint8

const (
	textPart partKind = iota
	lateSystemPart
	imagePart
	filePart
	callPart
	resultPart
	reasoningPart
)

type part struct {
	role role
	kind partKind
	// inResult says that it belongs to the result before it, and failed that a result is an error.
	inResult, failed bool
	// text is the text, a call's arguments, an attachment's base64 or URL, or the reasoning.
	text text
	// label is a call's or result's id, an inline attachment's media type, or the seal of reasoning.
	label text
	// name is a tool's or a file's.
	name text
	// extra is a call's arguments where they are an object, or an image's detail.
	extra value
	// cache marks the end of a prefix to cache.
	cache value
}

type tool struct {
	name, description text
	kind              toolKind
	deferred          bool
	// group and member are a Responses caller's namespace and name for it.
	group, member         text
	schema, strict, cache value
}

type toolChoice struct {
	at value
	// mode is auto, none or required, or is empty if unsaid. With a name, it is required.
	mode string
	name text
}

func (c toolChoice) forced() bool { return c.mode == "required" }

// format constrains the answer to JSON. Without a schema, any object will do.
type format struct {
	at, name, description, schema value
	strict                        bool
}

type reasoning struct {
	at value
	// effort is one of efforts, or is empty if unsaid.
	effort string
	// hidden says that the caller expects no reasoning in the answer.
	hidden bool
}

var efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

const noEquivalent = "has no equivalent"

// mostRepeated keeps a small request from becoming a huge one.
const mostRepeated = 1 << 20

// refusal keeps the first obstacle.
type refusal struct{ obstacle *Obstacle }

func (r *refusal) refuse(at value, reason string) {
	if r.obstacle == nil {
		r.obstacle = &Obstacle{cmp.Or(fieldName(at.appendPath(nil)), "the body"), reason}
	}
}

// refuseType names an element of a list by its type, which is how it can be ignored.
func (r *refusal) refuseType(element value) {
	if r.obstacle != nil {
		return
	}
	r.refuse(element, noEquivalent)
	if kind := element.peek("type").text(); len(kind) > 0 {
		r.obstacle.Field += "." + fieldName(kind)
	}
}

// need refuses an object that lacks a member, and otherwise returns that member's text.
func (r *refusal) need(object value, key string) text {
	member := object.string(key)
	if !member.present() {
		r.refuse(object, `lacks the string "`+key+`"`)
	}
	return member.text()
}

// fieldName makes a caller's keys safe for a log or a terminal.
func fieldName(path []byte) string {
	const longest = 96
	return strings.Map(func(r rune) rune {
		if r < 0x80 && (isIDByte(byte(r)) || r == '.' || r == '$') {
			return r
		}
		return '?'
	}, string(path[:min(len(path), longest)]))
}

// add drops blank text, which says nothing and which Messages refuses.
func (r *request) add(p part) {
	if p.kind == textPart && p.text.blank() {
		return
	}
	if p.role == systemRole && len(r.parts) > 0 && r.parts[len(r.parts)-1].role != systemRole {
		p.role, p.kind = userRole, lateSystemPart
	}
	r.parts = append(r.parts, p)
}

// addContent takes a string, or a list whose elements readPart knows. It reports
// false for one that it does not know. Each part starts as a copy of base.
func (r *request) addContent(content value, base part, readPart func(*request, value, *part) bool) {
	if content.isString() {
		base.text = content.text()
		r.add(base)
	}
	for element := range content.children() {
		p := base
		if readPart(r, element, &p) && (p.kind == textPart || p.role == userRole) {
			r.add(p)
		} else {
			r.refuseType(element)
		}
	}
}

// addResult takes what a tool returned.
func (r *request) addResult(result part, content value, readPart func(*request, value, *part) bool) {
	result.role, result.kind = userRole, resultPart
	r.add(result)
	r.addContent(content, part{role: userRole, inResult: true}, readPart)
}

// readURL takes an attachment's URL, which may hold its bytes.
func (r *request) readURL(p *part, at value) {
	const longestHeader = 256
	p.text = at.text()
	if !p.text.hasPrefix("data:") {
		return
	}
	header, _, found := bytes.Cut(p.text[:min(len(p.text), longestHeader)], []byte(";base64,"))
	mediaType, _, _ := bytes.Cut(header[len("data:"):], []byte(";"))
	if !found || len(mediaType) == 0 || header[len(header)-1] == '\\' || mediaType[len(mediaType)-1] == '\\' {
		r.refuse(at, "is a data URL without a media type and base64")
		return
	}
	p.text, p.label = p.text[len(header)+len(";base64,"):], mediaType
}

// readFile takes the members that OpenAI's APIs share.
func (r *request) readFile(p *part, file value) bool {
	data := file.string("file_data")
	p.kind, p.name = filePart, file.string("filename").text()
	r.readURL(p, data)
	return p.label != nil
}

func (r *request) readLimit(limit value) {
	if !limit.present() {
		return
	}
	r.limit = limit.count()
	if r.limit == 0 {
		r.refuse(limit, "is below 1")
	}
}

func (r *request) readStop(stop value) {
	if stop.isString() {
		r.stop = append(r.stop, stop)
	}
	for sequence := range stop.children() {
		r.stop = append(r.stop, sequence)
		if !sequence.isString() {
			r.refuse(stop, "holds more than strings")
		}
	}
}

func (r *request) readEffort(effort value) {
	if !effort.present() {
		return
	}
	for _, known := range efforts {
		if effort.is(known) {
			r.reasoning.at, r.reasoning.effort = effort, known
			return
		}
	}
	r.refuse(effort, "is not a known effort")
}

// readSettings takes the top-level members that OpenAI's APIs share.
func (r *request) readSettings(root value) {
	r.temperature, r.topP = root.number("temperature"), root.number("top_p")
	r.user, r.cacheKey = cmp.Or(root.string("safety_identifier"), root.string("user")), root.string("prompt_cache_key")
	if parallel := root.boolean("parallel_tool_calls"); parallel.isTrue() {
		r.parallel = yes
	} else if parallel.isFalse() {
		r.parallel = no
	}
	if mode := root.string("tool_choice"); mode.present() {
		r.toolChoice = toolChoice{at: mode, mode: string(mode.text())}
		if !mode.is("auto") && !mode.is("none") && !mode.is("required") {
			r.refuse(mode, noEquivalent)
		}
	}
}

// readFunction takes a function's definition, as OpenAI's APIs write it.
func (r *request) readFunction(function value) tool {
	return tool{
		name: r.need(function, "name"), description: function.string("description").text(),
		schema: function.whole("parameters"), strict: function.boolean("strict"),
	}
}

// readFormat takes an OpenAI format, whose schema and its name stand in details.
func (r *request) readFormat(at, details value) {
	switch kind := at.string("type"); {
	case !at.present(), kind.is("text"):
	case kind.is("json_object"):
		r.format.at = at
	case kind.is("json_schema") && details.whole("schema").present():
		r.format = format{at, details.string("name"), details.string("description"), details.whole("schema"), details.boolean("strict").isTrue()}
	default:
		r.refuse(at, noEquivalent)
	}
}

// turns splits the conversation into its leading system text and runs of one role.
func turns(parts []part) (system []part, runs [][]part) {
	for len(parts) > 0 {
		end := 1
		for end < len(parts) && parts[end].role == parts[0].role {
			end++
		}
		if parts[0].role == systemRole {
			system = parts[:end]
		} else {
			runs = append(runs, parts[:end])
		}
		parts = parts[end:]
	}
	return system, runs
}

// resultContent returns the parts of the result with which these begin.
func resultContent(parts []part) []part {
	end := 1
	for end < len(parts) && parts[end].inResult {
		end++
	}
	return parts[1:end]
}

// writer puts a request in a target's terms. Its dry run is the judgement of whether that can be done.
type writer struct {
	output
	refusal
	request *request
	target  Target
	issuer  string
	ids     callIDs
}

func newWriter(r *request, target Target, out output) *writer {
	return &writer{output: out, request: r, target: target, issuer: issuerTag(target.Issuer)}
}

// start opens the body, and gives the output limit: 0 if neither side has one.
func (w *writer) start() (limit int) {
	w.literal("{")
	w.text("model", quoted(w.target.Model))
	if w.request.stream {
		w.next(`"stream":true`)
	}
	limit = cmp.Or(w.request.limit, w.target.MaxOutput)
	return min(limit, cmp.Or(w.target.MaxOutput, limit))
}

// conversation gives the turns, if they end as the target needs.
func (w *writer) conversation(continues bool) (system []part, runs [][]part) {
	r := w.request
	continues = continues && (r.prefill || w.target.Resuming)
	system, runs = turns(r.parts)
	switch prompt := cmp.Or(r.prompt, r.root); {
	case len(runs) == 0:
		w.refuse(prompt, "holds no turn")
	case runs[len(runs)-1][0].role == assistantRole && !continues:
		w.refuse(prompt, "ends with the assistant's turn, which means something else there")
	}
	return system, runs
}

func quoted(s string) text {
	encoded, _ := json.Marshal(s) // every string can be encoded
	return encoded[1 : len(encoded)-1]
}

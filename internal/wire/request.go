package wire

import (
	"bytes"
	"slices"
	"unicode/utf8"
)

const (
	// MaxModelBytes bounds a model name, which is echoed in errors and remembered for probes.
	MaxModelBytes = 256

	bytesPerToken  = 4
	tokensPerMedia = 1000
)

// Request is what the proxy reads from a body. The body itself is never decoded or
// changed: an edit makes another Request, which lists its changes to the same bytes.
type Request struct {
	API    *API
	Model  string
	Stream bool
	Tools  bool
	// Structured says that a schema or grammar constrains the answer.
	Structured bool
	// WantsUsage says that a chat or completions stream is to end with a usage chunk.
	WantsUsage bool
	// Background says that the work goes on when its connection has closed.
	Background bool
	// Choices is the number of answers that a stream must finish.
	Choices int
	// PromptTokens is an estimate.
	PromptTokens int
	// MaxOutput is the caller's output limit, or 0.
	MaxOutput int
	// ServiceTier is a level of service with rate limits of its own, such as "fast". It is empty for the standard one.
	ServiceTier string
	// Effort is how much reasoning is asked for: none, minimal, low, medium, high or max. Empty leaves it to the model.
	Effort string
	// Conversation is the same for every turn of one conversation.
	Conversation uint64
	// Reroute names a field that could send the request elsewhere from the target, or is empty.
	Reroute string
	// State is the provider-bound state that the body names: every id, and the latest few pieces of signed reasoning.
	State []State
	// Compared holds earlier answers that the body names only for a diagnosis. Any target can take such a request.
	Compared []State
	// sealed says that the history holds reasoning from a translated answer.
	threaded, sealed bool
	// hidesUsage says that the usage is asked for by the proxy, and not by the caller.
	hidesUsage bool

	body   []byte
	media  media
	fields []field
	// end is where the last member ends.
	end int
	// edits are the changes below the top level.
	edits []edit
}

// ReroutesModel reports whether Reroute could change the model too.
func (r *Request) ReroutesModel() bool { return slices.Contains(modelFields, r.Reroute) }

// reader takes the top-level members of a body while it is scanned.
type reader struct {
	request *Request
	problem *Problem
	state   stateFinder
	known   knownTexts

	prompt, system member
}

// ReadRequest validates a body for an API. The request keeps the body.
func ReadRequest(api *API, body []byte) (*Request, *Problem) {
	return ReadRequestFor("", api, body)
}

// ReadRequestFor is ReadRequest for a model that is named outside the body, and counts in place of the body's own.
func ReadRequestFor(model string, api *API, body []byte) (*Request, *Problem) {
	body = bytes.TrimPrefix(body, byteOrderMark)
	if !validUTF8(body) {
		return nil, badRequest("invalid_json", "The body is not UTF-8. Save or send it as UTF-8.")
	}
	const usualFields = 6
	r := &Request{API: api, body: body, fields: make([]field, 0, usualFields)}
	found := reader{request: r, state: stateFinder{data: body, mostSigned: mostSignedNamed}}
	s := scanner{data: body, onMember: found.take, place: api.state, onMark: found.state.take, known: &found.known}
	if !s.document() {
		return nil, syntaxProblem(&s)
	}
	if s.at(s.skipSpace(0)) != '{' {
		return nil, badRequest("invalid_json", "The body must be a JSON object.")
	}
	if found.problem != nil {
		return nil, found.problem
	}
	// An empty object has no member after which to add one.
	if model != "" && r.end > 0 {
		r.set("model", quote(model))
	}
	if problem := r.readModelAndStream(); problem != nil {
		return nil, problem
	}
	r.media, r.PromptTokens = s.media, s.media.tokens(len(body))
	if problem := found.state.problem(); problem != nil {
		return nil, problem
	}
	r.Compared, r.threaded, r.sealed = found.state.compared.list, found.state.threaded, found.state.sealed
	r.State, r.Choices, r.Conversation = found.state.states(), found.countChoices(), found.conversation()
	r.Tools = r.firstFilled("tools", "functions") != ""
	r.Structured = r.Structured || r.constrained()
	r.WantsUsage = r.value("stream_options").get("include_usage").isTrue()
	r.Background = api.backgrounds && r.value("background").isTrue()
	r.MaxOutput, r.ServiceTier, r.Effort = r.maxOutput(), r.serviceTier(), r.effort()
	r.Reroute = r.firstFilled(rerouteFields...)
	return r, nil
}

// syntaxProblem gives a position and never the text, which may be a prompt.
func syntaxProblem(s *scanner) *Problem {
	switch {
	case s.tooDeep:
		return badRequest("too_deep", "The body nests arrays and objects more than %d deep.", MaxDepth)
	case s.skipSpace(0) == len(s.data):
		return badRequest("invalid_json", "The body is empty. Send a JSON object.")
	case s.failedAt >= len(s.data):
		return badRequest("invalid_json", "The body is not valid JSON: it ends too early.")
	case s.data[s.failedAt] == 0:
		return badRequest("invalid_json", "The body holds NUL bytes, as UTF-16 does. Save or send it as UTF-8.")
	}
	before := s.data[:s.failedAt]
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
	return badRequest("invalid_json", "The body is not valid JSON at line %d, column %d.", bytes.Count(before, []byte{'\n'})+1, column)
}

func (f *reader) take(quotedKey []byte, value member) {
	r := f.request
	r.end = value.end
	if f.problem != nil {
		return
	}
	folded := foldKey(quotedKey)
	key := fieldKeys[string(folded)]
	switch {
	case len(folded) > 0 && string(folded) == r.API.promptField:
		key, f.prompt = r.API.promptField, value
	case key == "system", key == "instructions":
		f.system = value
	case key == "":
		// vLLM has a field for each kind of grammar.
		guided := bytes.HasPrefix(folded, []byte("guided_")) && string(folded) != "guided_decoding_backend"
		r.Structured = r.Structured || guided && holdsSomething(f.raw(value.span))
		return
	}
	name := key
	if string(quotedKey[1:len(quotedKey)-1]) != key {
		name = unquote(quotedKey)
	}
	// Targets differ in which of two values they read, and in whether case matters.
	switch {
	case name != key && (key == "model" || key == "stream"):
		f.problem = badRequest("ambiguous_field", "The body has the key %q. Write it as %q, once.", name, key)
	case r.field(key) != nil:
		f.problem = badRequest("ambiguous_field", "The body gives %q twice. Give it once.", key)
	case value.end-value.start > maxNestedLimitBytes && slices.Contains(nestedLimitFields, key):
		f.problem = badRequest("invalid_field", "%q is larger than %d KiB.", key, maxNestedLimitBytes>>10)
	}
	r.fields = append(r.fields, field{key: key, name: name, span: value.span, keyStart: value.keyStart})
}

func (f *reader) raw(at span) []byte { return f.request.body[at.start:at.end] }

func (r *Request) readModelAndStream() *Problem {
	model := r.value("model")
	if !model.isString() || !model.filled() {
		return badRequest("missing_model", `The body needs a "model": a string that names one.`)
	}
	r.Model = model.word()
	if r.Model == "" || len(r.Model) > MaxModelBytes {
		return badRequest("invalid_field", `"model" is longer than %d bytes.`, MaxModelBytes)
	}
	switch string(r.value("stream").raw()) {
	case "true":
		r.Stream = r.API.Streams()
	case "", "false", "null":
	default:
		return badRequest("invalid_field", `"stream" must be true or false, without quotes.`)
	}
	return nil
}

// countChoices is n for each prompt. An array of numbers is one prompt, in tokens.
func (f *reader) countChoices() int {
	const mostTracked = 1 << 12
	choices, _ := f.request.value("n").count()
	choices = min(max(1, choices), mostTracked)
	if f.request.API.batchesPrompts && f.prompt.elements > 0 && !isDigit(f.raw(f.prompt.opening[0])[0]) {
		choices *= f.prompt.elements
	}
	return min(choices, mostTracked)
}

package wire

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

const (
	// MaxModelBytes bounds a model name, which is echoed in errors and remembered for probes.
	MaxModelBytes = 256

	// longestOutput keeps an absurd output limit from overflowing the estimates built on it.
	longestOutput = 1 << 20

	bytesPerToken  = 4
	tokensPerMedia = 1000
)

// Request is what the proxy reads from a body. The body itself is never decoded.
type Request struct {
	API    *API
	Model  string
	Stream bool
	Tools  bool
	// Structured says that a schema or grammar constrains the answer.
	Structured bool
	// WantsUsage says that a chat or completions stream is to end with a usage chunk.
	WantsUsage bool
	// Choices is the number of answers that a stream must finish.
	Choices int
	// PromptTokens is an estimate.
	PromptTokens int
	// MaxOutput is the caller's output limit, or 0.
	MaxOutput int
	// Conversation is the same for every turn of one conversation.
	Conversation uint64
	// Reroute names a field that could send the request elsewhere from the target, or is empty.
	// Of several, it is "models", which changes the model too.
	Reroute string
	// State is the provider-bound state that the body names: the latest few of each kind, oldest first.
	State []State

	body  []byte
	model span
}

// fields collects the top-level members that matter while a body is scanned.
type fields struct {
	request *Request
	problem *Problem
	state   stateFinder
	known   knownTexts

	model, stream, prompt, system, cacheKey, choices member
}

// ReadRequest validates a body for an API. The request keeps the body.
func ReadRequest(api *API, body []byte) (*Request, *Problem) {
	body = bytes.TrimPrefix(body, byteOrderMark)
	if !validUTF8(body) {
		return nil, badRequest("invalid_json", "The body is not UTF-8. Save or send it as UTF-8.")
	}
	request := &Request{API: api, body: body}
	found := fields{request: request, state: stateFinder{data: body, limit: mostNamed}}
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
	if problem := found.readModelAndStream(); problem != nil {
		return nil, problem
	}
	request.PromptTokens = s.media.tokens(len(body))
	request.State = found.state.states()
	request.Choices = found.countChoices()
	request.Conversation = found.conversation()
	return request, nil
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

func (f *fields) take(quotedKey []byte, value member) {
	if len(quotedKey) > longestKey {
		return
	}
	key := unquote(quotedKey)
	switch folded := foldKey(key); folded {
	case "model":
		f.takeOnce(&f.model, folded, key, value)
	case "stream":
		f.takeOnce(&f.stream, folded, key, value)
	case f.request.API.promptField:
		f.prompt = value
	case "system", "instructions":
		f.system = value
	case "prompt_cache_key":
		f.cacheKey = value
	case "stream_options":
		f.request.WantsUsage = f.parse(value.span).Get("include_usage").Bool()
	case "n":
		f.choices = value
	case "tools", "functions":
		f.request.Tools = f.request.Tools || value.elements > 0
	case "models", "provider", "inference_geo":
		if !isEmpty(f.parse(value.span)) && f.request.Reroute != "models" {
			f.request.Reroute = folded
		}
	default:
		if slices.Contains(limitFields, folded) {
			f.request.MaxOutput = max(f.request.MaxOutput, int(min(f.parse(value.span).Int(), longestOutput)))
		}
		f.request.Structured = f.request.Structured || constrains(folded, f.raw(value.span))
	}
}

// constrains reports whether a top-level member holds the answer to a schema or grammar.
func constrains(key string, value []byte) bool {
	isFormat := func(format gjson.Result) bool { return !isEmpty(format) && format.Get("type").Str != "text" }
	switch key {
	case "response_format", "output_format":
		return isFormat(gjson.ParseBytes(value))
	case "text", "output_config":
		return isFormat(gjson.GetBytes(value, "format"))
	case "json_schema":
		// The empty schema still demands JSON.
		return string(value) != "null"
	case "grammar", "regex", "ebnf", "structured_outputs", "structural_tag":
		return holdsSomething(value)
	}
	return strings.HasPrefix(key, "guided_") && key != "guided_decoding_backend" && holdsSomething(value)
}

// takeOnce refuses a key that the proxy and the target could read differently.
func (f *fields) takeOnce(into *member, want, key string, value member) {
	switch {
	case f.problem != nil:
	case key != want:
		f.problem = badRequest("ambiguous_field", "The body has the key %q. Write it as %q, once.", key, want)
	case into.end > 0:
		f.problem = badRequest("ambiguous_field", "The body gives %q twice. Give it once.", want)
	}
	*into = value
}

func (f *fields) raw(at span) []byte { return f.request.body[at.start:at.end] }

func (f *fields) parse(at span) gjson.Result { return gjson.ParseBytes(f.raw(at)) }

func (f *fields) readModelAndStream() *Problem {
	model := unquote(f.raw(f.model.span))
	switch {
	case model == "":
		return badRequest("missing_model", `The body needs a "model": a string that names one.`)
	case len(model) > MaxModelBytes:
		return badRequest("invalid_field", `"model" is longer than %d bytes.`, MaxModelBytes)
	}
	f.request.Model, f.request.model = model, f.model.span
	switch string(f.raw(f.stream.span)) {
	case "true":
		f.request.Stream = f.request.API.Streams()
	case "", "false", "null":
	default:
		return badRequest("invalid_field", `"stream" must be true or false, without quotes.`)
	}
	return nil
}

// countChoices is n for each prompt: a completions request may hold several.
func (f *fields) countChoices() int {
	const mostTracked = 1 << 12
	choices := min(max(1, int(f.parse(f.choices.span).Int())), mostTracked)
	if f.request.API == Completions && f.prompt.elements > 0 && !isDigit(f.raw(f.prompt.opening[0])[0]) {
		choices *= f.prompt.elements
	}
	return min(choices, mostTracked)
}

// Body returns the caller's bytes, less a byte order mark.
func (r *Request) Body() []byte { return r.body }

// WithoutBody returns a copy that holds no reference to the body, so that the prompt can be freed.
func (r *Request) WithoutBody() *Request {
	light := *r
	light.body, light.model = nil, span{}
	return &light
}

// WithModel returns the body as pieces that name another model. The prompt is not copied.
func (r *Request) WithModel(name string) [][]byte {
	if name == r.Model || r.body == nil {
		return [][]byte{r.body}
	}
	return [][]byte{r.body[:r.model.start], marshal(name), r.body[r.model.end:]}
}

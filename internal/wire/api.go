// Package wire knows what the LLM APIs put on the wire: their requests, stream
// events, errors and limits. All that is particular to an API is in the files
// that bear its name, which fill in an [API], and in its line of routes.
package wire

import (
	"net/http"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// API describes one route that the proxy forwards.
type API struct {
	// Name is the word that a target lists under `apis`. It is empty for a
	// route opened with `pass`, which every target is taken to speak.
	Name string
	// Method is empty for POST.
	Method string
	// Path follows the target's base URL, and is safe there as it is.
	Path string
	// Query holds the encoded parameters to send with a call on a stored response.
	Query string
	// Auxiliary routes produce no answer, so their timing is no evidence.
	Auxiliary bool
	// Operation is OpenTelemetry's word for what it does.
	Operation string
	// Vectors says that its answers are of no use beside another model's.
	Vectors bool
	// VersionHeader is one that its SDKs always send, and Version the value for a caller that sends none.
	VersionHeader, Version string
	// UsageOnRequest says that a stream reports its usage only if stream_options ask for it,
	// and Stores that the provider keeps an answer unless store is false.
	UsageOnRequest, Stores bool
	// Openings are the paths at which a prompt's text may begin, in the order in which a model reads it.
	Openings []string

	dialect     dialect
	promptField string
	// promptIsMessages says that the prompt must be a list of messages, where others take a string.
	promptIsMessages bool
	// batchesPrompts says that an array of prompts gets an answer each, and backgrounds that `background` is understood.
	batchesPrompts, backgrounds bool
	// classify reads one event whose data is valid JSON and is no error. It is
	// nil for a route that never streams.
	classify func(s *Stream, data string) Kind
	// inspect reads a whole answer as classify would its events, into a stream of its own.
	inspect func(s *Stream, data string) Kind
	// endsWithDone says that [DONE] ends a stream, even one that gave no reason to finish.
	endsWithDone bool
	// usage reads the API's `usage` object. It is nil for a route that has none.
	usage func(gjson.Result) Usage
	// varying marks what may differ between two deltas that mean the same.
	varying *place

	// state marks where a request names provider-bound state, and issued finds it in a whole answer.
	state  *place
	issued func(answer []byte) []State
	// stored says that the answer is a stored response, whose error is its content and no failure of the call.
	stored bool
	// countsTokens says that the route only measures a prompt.
	countsTokens bool

	// resume is nil where a broken answer cannot be continued.
	resume *resumption

	// limit, readTurn and reply serve degraded service. Each is zero where its step has no meaning.
	limit outputLimit
	// readTurn fails on an element of the prompt that is no message or item.
	readTurn func(element node) (turn, bool)
	// dropReasoning removes from a prompt the reasoning that only its issuer accepts, and dropThinking
	// the part of it that is valid only after the very messages that preceded it. Edits are in order.
	dropReasoning, dropThinking func(prompt node) []edit
	reply                       func(Reply) []byte
}

// Prefix starts the path of every route that clients call.
const Prefix = "/v1"

var routes = []*API{Chat, Completions, Responses, responsesCompact, Embeddings, Messages, messagesCountTokens}

// Lookup returns the API served at a client's path, or nil.
func Lookup(path string) *API {
	for _, api := range routes {
		if len(path) == len(Prefix)+len(api.Path) && path == Prefix+api.Path {
			return api
		}
	}
	return nil
}

// Likeliest returns the API in whose shape to refuse a request that may match no route.
func Likeliest(path string, header http.Header) *API {
	if api := Lookup(path); api != nil {
		return api
	}
	for _, api := range routes {
		if api.VersionHeader != "" && (header.Get(api.VersionHeader) != "" || strings.HasPrefix(path, Prefix+api.Path)) {
			return api
		}
	}
	return Chat
}

// Named returns the main route of an API name, or nil.
func Named(name string) *API {
	for _, api := range routes {
		if api.Name == name && !api.Auxiliary {
			return api
		}
	}
	return nil
}

// Names lists the words that `apis` accepts.
func Names() []string {
	var names []string
	for _, api := range routes {
		names = append(names, api.Name)
	}
	return slices.Compact(names)
}

// ModelsPath is answered from the configuration, so it is not among the routes.
const ModelsPath = Prefix + "/models"

// Paths lists the client paths of the built-in routes.
func Paths() []string {
	var paths []string
	for _, api := range routes {
		paths = append(paths, Prefix+api.Path)
	}
	return paths
}

// Streams reports whether the route can answer with events.
func (a *API) Streams() bool { return a.classify != nil }

// Pass describes a JSON route of which only `model` and `stream` are known.
// The path is relative to the target's base URL.
func Pass(path string) *API {
	return &API{Path: path, Auxiliary: true, dialect: openAI{}, classify: classifyUnknown, endsWithDone: true, state: anyState}
}

// anyState finds ids on a route that borrows the fields of a known API, as /responses/input_tokens does.
var anyState = places(slices.Concat(chatNamed, responsesNamed, messagesNamed)...)

// classifyUnknown cannot tell a preamble or an ending, so all data is output
// and a clean close ends the answer.
func classifyUnknown(s *Stream, _ string) Kind {
	s.endsAtClose = true
	return Output
}

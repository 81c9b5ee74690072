package wire

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
)

// ResponseCallPath stands for the calls on a stored response, in a list of routes.
var ResponseCallPath = Prefix + Responses.Path + "/ID"

// responseID admits no character that could lead a target to another path.
var responseID = regexp.MustCompile(`^[A-Za-z0-9_=-]{1,1000}$`)

// responseCalls gives the query parameters of each call, by what follows the id and by method.
var responseCalls = map[string]map[string][]string{
	"": {
		http.MethodGet:    {"include", "include[]", "include_obfuscation", "starting_after", "stream"},
		http.MethodDelete: nil,
	},
	"/cancel":      {http.MethodPost: nil},
	"/input_items": {http.MethodGet: {"after", "before", "include", "include[]", "limit", "order"}},
}

// ResponseCall reads a call on a stored response. The path is the client's, decoded.
// The request has no body and no model. For any other path both results are nil.
func ResponseCall(method, path string, query url.Values) (*Request, *Problem) {
	rest, ok := strings.CutPrefix(path, Prefix+Responses.Path+"/")
	id, _, _ := strings.Cut(rest, "/")
	action := rest[len(id):]
	methods := responseCalls[action]
	// The API has routes of its own where an id could stand.
	if !ok || methods == nil || id == "" || id == "compact" || id == "input_tokens" {
		return nil, nil
	}
	parameters, allowed := methods[method]
	switch {
	case !allowed:
		return nil, NewProblem(http.StatusMethodNotAllowed, "method_not_allowed",
			"A stored response takes GET and DELETE, POST at /cancel, and GET at /input_items.")
	case !responseID.MatchString(id):
		return nil, badRequest("invalid_field", "A response id holds up to 1,000 letters, digits and the signs _ - =.")
	}
	forwarded := url.Values{}
	for _, name := range parameters {
		if query.Has(name) {
			forwarded[name] = query[name]
		}
	}
	stream := false
	switch strings.ToLower(forwarded.Get("stream")) {
	case "true", "1":
		stream = true
		forwarded.Set("stream", "true")
	case "false", "0", "":
		forwarded.Del("stream")
	default:
		return nil, badRequest("invalid_field", `"stream" must be true or false.`)
	}
	api := &API{
		Name: Responses.Name, Method: method, Path: Responses.Path + "/" + id + action, Query: forwarded.Encode(), Auxiliary: true,
		dialect: Responses.dialect, stored: true,
	}
	if method != http.MethodDelete && action != "/input_items" {
		api.classify, api.varying, api.issued = classifyReplay, Responses.varying, Responses.issued
	}
	return &Request{API: api, Stream: stream, Choices: 1, State: []State{newState(StateResponse, id)}}, nil
}

// classifyReplay takes a stored response's failure for its ending: the call that reads it has succeeded.
func classifyReplay(s *Stream, data string) Kind {
	kind := classifyResponses(s, data)
	if kind == Failure && eventType(data) == "response.failed" {
		return End
	}
	return kind
}

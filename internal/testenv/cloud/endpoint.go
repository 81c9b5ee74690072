package cloud

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// Key is the API key that every endpoint takes in place of a token.
const Key = "the-clouds-api-key"

// VertexPath is the base of a Vertex endpoint.
const VertexPath = "/v1/projects/p/locations/europe-west1"

var (
	basePaths = map[string]string{
		"bedrock": "/anthropic/v1", "bedrock_invoke": "", "vertex": VertexPath, "foundry": "/anthropic", "gemini": "/v1beta/openai", "azure": "/openai/v1",
	}
	scopes = map[string]string{
		"vertex": "https://www.googleapis.com/auth/cloud-platform", "gemini": "https://www.googleapis.com/auth/cloud-platform",
		"foundry": "https://ai.azure.com/.default", "azure": "https://cognitiveservices.azure.com/.default",
	}
)

// Received is a model call as an endpoint got it.
type Received struct {
	// URI is as it was sent.
	URI    string
	Header http.Header
	Body   string
	// Refusal is why its credential was refused, or nil.
	Refusal error
}

// Endpoint is one cloud's way to a model. It checks the credential and the form of each
// call, and has a server of the ordinary APIs give the answer.
type Endpoint struct {
	*httptest.Server
	provider, backend string
	issuer            *Issuer

	mu       sync.Mutex
	script   http.HandlerFunc
	received []Received
	touches  atomic.Int64
}

// Endpoint stands for the provider of this name, in front of a base URL that ends in /v1.
func (i *Issuer) Endpoint(provider, backend string) *Endpoint {
	e := &Endpoint{provider: provider, backend: backend, issuer: i}
	e.Server = httptest.NewServer(e)
	i.t.Cleanup(func() {
		e.CloseClientConnections()
		e.Close()
	})
	return e
}

// Base is the URL to give a target.
func (e *Endpoint) Base() string { return e.URL + basePaths[e.provider] }

// Script answers authorized calls in the backend's place, until it is given nil.
func (e *Endpoint) Script(script http.HandlerFunc) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.script = script
}

// Received lists the POSTs so far.
func (e *Endpoint) Received() []Received {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.received)
}

// Touches counts the requests that were no POST, such as those that keep a connection warm.
func (e *Endpoint) Touches() int { return int(e.touches.Load()) }

func (e *Endpoint) atAWS() bool { return strings.HasPrefix(e.provider, "bedrock") }

func (e *Endpoint) refusal(r *http.Request, body []byte) error {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	switch {
	case token+r.Header.Get("X-Api-Key")+r.Header.Get("Api-Key") == Key:
		return nil
	case e.atAWS():
		return e.issuer.signedFor(r, body, "bedrock")
	case !e.issuer.honours(token, scopes[e.provider]):
		return fmt.Errorf("the token %s is invalid", token)
	}
	return nil
}

func (e *Endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		e.touches.Add(1)
		http.NotFound(w, r)
		return
	}
	body := readBody(r)
	refusal := e.refusal(r, body)
	e.mu.Lock()
	e.received = append(e.received, Received{URI: r.RequestURI, Header: r.Header, Body: string(body), Refusal: refusal})
	script := e.script
	e.mu.Unlock()
	switch {
	case refusal != nil && e.atAWS():
		w.Header().Set("X-Amzn-Errortype", "UnrecognizedClientException:http://example.test/")
		writeJSON(w, http.StatusForbidden, `{"message":%q}`, refusal)
	case refusal != nil:
		writeJSON(w, http.StatusUnauthorized, `{"error":{"code":401,"message":%q,"status":"UNAUTHENTICATED"}}`, refusal)
	case script != nil:
		script(w, r)
	default:
		e.answer(w, r, string(body))
	}
}

var (
	invokePath  = regexp.MustCompile(`^/model/([^/]+)/(invoke|invoke-with-response-stream|count-tokens)$`)
	predictPath = regexp.MustCompile(`^` + VertexPath + `/publishers/anthropic/models/([^/]+):(rawPredict|streamRawPredict)$`)
)

// ordinary undoes a cloud's changes to a call. The path is empty if the call is not as that cloud wants it.
func (e *Endpoint) ordinary(path, body string) (string, string) {
	invoke, predict := invokePath.FindStringSubmatch(path), predictPath.FindStringSubmatch(path)
	has := func(field string) bool { return gjson.Get(body, field).Exists() }
	route, model := "/messages", ""
	switch {
	case e.provider == "bedrock_invoke" && invoke != nil:
		if invoke[2] == "count-tokens" {
			inner, _ := base64.StdEncoding.DecodeString(gjson.Get(body, "input.invokeModel.body").Str)
			route, body = "/messages/count_tokens", string(inner)
		}
		if has("stream") || !has("max_tokens") {
			return "", ""
		}
		body, _ = sjson.Set(body, "stream", invoke[2] == "invoke-with-response-stream")
		model = invoke[1]
	case e.provider == "vertex" && predict != nil && predict[1] == "count-tokens" && has("model"):
		return "/messages/count_tokens", body
	case e.provider == "vertex" && predict != nil && gjson.Get(body, "stream").Bool() == (predict[2] == "streamRawPredict"):
		model = predict[1]
	default:
		bases := map[string]string{"vertex": VertexPath + "/endpoints/openapi", "foundry": "/anthropic/v1"}
		base, own := bases[e.provider]
		if !own {
			base = basePaths[e.provider]
		}
		if route, under := strings.CutPrefix(path, base); under && e.provider != "bedrock_invoke" {
			return route, body
		}
		return "", ""
	}
	if has("model") || !has("anthropic_version") {
		return "", ""
	}
	body, _ = sjson.Set(body, "model", model)
	return route, body
}

func (e *Endpoint) answer(w http.ResponseWriter, r *http.Request, body string) {
	route, body := e.ordinary(r.URL.EscapedPath(), body)
	request, err := http.NewRequestWithContext(r.Context(), http.MethodPost, e.backend+route, strings.NewReader(body))
	if route == "" || err != nil {
		writeJSON(w, http.StatusBadRequest, `{"message":"This is not a call of %s."}`, e.provider)
		return
	}
	request.Header.Set("Anthropic-Version", "2023-06-01")
	response, err := e.Client().Do(request)
	if err != nil {
		writeJSON(w, http.StatusServiceUnavailable, `{"message":"The model is unavailable."}`)
		return
	}
	defer func() { _ = response.Body.Close() }()
	contentType, invoked := response.Header.Get("Content-Type"), e.provider == "bedrock_invoke"
	if invoked && strings.HasSuffix(route, "count_tokens") {
		count, _ := io.ReadAll(response.Body)
		writeJSON(w, response.StatusCode, `{"inputTokens":%s}`, gjson.GetBytes(count, "input_tokens").Raw)
		return
	}
	if invoked && strings.HasPrefix(contentType, "text/event-stream") {
		contentType = EventStream
	}
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(response.StatusCode)
	for lines := bufio.NewReader(response.Body); err == nil; {
		var line []byte
		line, err = lines.ReadBytes('\n')
		if contentType == EventStream {
			line = Chunks(string(line))
		}
		_, _ = w.Write(line)
		_ = http.NewResponseController(w).Flush()
	}
}

// readBody leaves the body to be read again.
func readBody(r *http.Request) []byte {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	return body
}

func writeJSON(w http.ResponseWriter, status int, format string, args ...any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, format, args...)
}

package provider

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// bedrockInvoke is Claude through Bedrock's InvokeModel, which has its own URLs, body and framing.
var bedrockInvoke = &Provider{
	Name: "bedrock_invoke", APIs: []string{messages}, KeyHeader: Bearer, CapField: MaxTokens, Resume: wire.ResumePrefill,
	Cloud: AWS, Audience: "bedrock",
	runsAnywhere: isGlobalProfile, ownRoutesOnly: true, wordings: lacksFeature, adapt: adaptForInvoke,
	features: slices.Concat(bedrockFeatures, treat(lacking, "field:cache_control")),
	locate: func(p *Provider, base *url.URL) error {
		p.locateAtAWS(base)
		if strings.HasSuffix(base.Path, "/v1") || strings.Contains(base.Path+"/", "/model/") {
			return errors.New("the runtime's URL with no path, such as https://bedrock-runtime.us-east-1.amazonaws.com")
		}
		return nil
	},
}

// geography begins a profile's id. Tokens are counted only for the model behind it.
var geography = regexp.MustCompile(`^[a-z-]+\.(anthropic\.)`)

func adaptForInvoke(call *Call) {
	call.versionInBody("bedrock-2023-05-31")
	var betas []string
	for _, beta := range betasOf(call.Header) {
		betas = append(betas, strings.TrimPrefix(beta, wire.BetaFeature))
	}
	if len(betas) > 0 {
		call.Request = call.Request.WithList("anthropic_beta", betas)
	}
	call.Header.Del(betaHeader)
	// The header chooses the type of the model's output, whatever frames it.
	call.Header.Set("Accept", "application/json")
	call.Request = call.Request.WithoutField("stream")
	switch {
	case call.Request.API.Auxiliary:
		call.modelInPath("/model/", geography.ReplaceAllString(call.Model, "$1"), "/count-tokens")
		call.Request, call.Wrap, call.Unwrap = call.Request.WithLeastLimit(), wrapForCounting, unwrapCount
	case call.Request.Stream:
		call.modelInPath("/model/", call.Model, "/invoke-with-response-stream")
		call.Unwrap = unwrapEvents
	default:
		call.modelInPath("/model/", call.Model, "/invoke")
	}
}

func wrapForCounting(body [][]byte) []byte {
	const before, after = `{"input":{"invokeModel":{"body":"`, `"}}}`
	size := 0
	for _, piece := range body {
		size += len(piece)
	}
	wrapped := bytes.NewBuffer(make([]byte, 0, len(before)+base64.StdEncoding.EncodedLen(size)+len(after)))
	wrapped.WriteString(before)
	encoder := base64.NewEncoder(base64.StdEncoding, wrapped)
	for _, piece := range body {
		_, _ = encoder.Write(piece) // a buffer takes everything
	}
	_ = encoder.Close()
	return append(wrapped.Bytes(), after...)
}

func unwrapCount(_ http.Header, body io.Reader) io.Reader {
	const longest = 4 << 10
	answer, err := io.ReadAll(io.LimitReader(body, longest))
	count := gjson.GetBytes(answer, "inputTokens")
	if err != nil || count.Type != gjson.Number || !wire.ValidJSON(answer) {
		return &decoder{err: errors.Join(errors.New("the answer holds no count of tokens"), err)}
	}
	return strings.NewReader(fmt.Sprintf(`{"input_tokens":%d}`, count.Int()))
}

func unwrapEvents(header http.Header, body io.Reader) io.Reader {
	if strings.HasPrefix(header.Get("Content-Type"), "text/event-stream") {
		return body
	}
	header.Set("Content-Type", "text/event-stream")
	return &decoder{frames: frameReader{source: body}}
}

// decoder gives InvokeModel's frames as the events of the Messages API, each as soon as it is whole.
type decoder struct {
	frames  frameReader
	pending []byte
	err     error
}

func (d *decoder) Read(p []byte) (int, error) {
	for len(d.pending) == 0 {
		if d.err != nil {
			return 0, d.err
		}
		var f frame
		f, d.err = d.frames.next()
		if d.err == nil {
			d.pending, d.err = eventOf(f)
		}
	}
	n := copy(p, d.pending)
	d.pending = d.pending[n:]
	if len(d.pending) == 0 {
		d.pending = nil
	}
	return n, nil
}

// eventOf returns nothing for a frame that is no part of the answer.
func eventOf(f frame) ([]byte, error) {
	switch f.headers[":message-type"] {
	case "event":
		if f.headers[":event-type"] != "chunk" {
			return nil, nil
		}
		return chunkEvent(f.payload)
	case "exception":
		return errorEvent(f.headers[":exception-type"], gjson.GetBytes(f.payload, "message").Str+gjson.GetBytes(f.payload, "Message").Str), nil
	case "error":
		return errorEvent(f.headers[":error-code"], f.headers[":error-message"]), nil
	}
	return nil, fmt.Errorf("%w: it has no known type", errBadFrame)
}

func chunkEvent(payload []byte) ([]byte, error) {
	data, err := base64.StdEncoding.DecodeString(gjson.GetBytes(payload, "bytes").Str)
	name := gjson.GetBytes(data, "type").Str
	if err != nil || !wire.ValidJSON(data) || name == "" || strings.ContainsAny(name, "\r\n") {
		return nil, fmt.Errorf("%w: it holds no event", errBadFrame)
	}
	// In valid JSON, a line break is only ever white space.
	for i, c := range data {
		if c == '\r' || c == '\n' {
			data[i] = ' '
		}
	}
	return slices.Concat([]byte("event: "+name+"\ndata: "), data, []byte("\n\n")), nil
}

// exceptionStatuses are those that the exceptions would have had as responses. Any other is the model's failure.
var exceptionStatuses = map[string]int{
	"validationexception":           http.StatusBadRequest,
	"accessdeniedexception":         http.StatusForbidden,
	"throttlingexception":           http.StatusTooManyRequests,
	"servicequotaexceededexception": http.StatusTooManyRequests,
	"serviceunavailableexception":   http.StatusServiceUnavailable,
	"modelnotreadyexception":        http.StatusServiceUnavailable,
	"modeltimeoutexception":         http.StatusGatewayTimeout,
}

func errorEvent(exception, message string) []byte {
	status, known := exceptionStatuses[strings.ToLower(exception)]
	if !known {
		status = http.StatusBadGateway
	}
	return wire.Messages.ErrorEvent(&wire.Problem{Status: status, Code: exception, Message: message})
}

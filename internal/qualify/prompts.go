package qualify

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	maxPromptFile = 256 << 20
	// generatedPrompts is how many different texts are generated. Each use gets a new start.
	generatedPrompts = 8
	markLength       = 8
	// instruction ends a generated prompt. Only an answer that runs to its limit holds a slot for long.
	instruction = "\nWrite a very long story that uses these words."
)

// filler is made of words that are one token, and with their space four bytes.
var filler = strings.Fields("air bag bed box boy bus car cat cup day dog egg eye fox hat ice job key law map net oil pen red sea sky sun tea top way")

// Prompt is a request that is ready to send, but for the mark that makes it new to the target.
type Prompt struct {
	request *wire.Request
	// opening is the offset at which its text begins.
	opening int
	// line is its place in the file, or 0.
	line int
}

// unseen returns the request with a random start, which no prefix cache holds.
func (p Prompt) unseen() *wire.Request {
	body := p.request.Body()
	// Letters at the start of a string leave a valid request valid.
	request, _ := wire.ReadRequest(p.request.API, slices.Concat(body[:p.opening], []byte(rand.Text()[:markLength-1]+" "), body[p.opening:]))
	return request
}

// Generate makes prompts of about the given size.
func (t *Target) Generate(promptTokens, outputTokens int) ([]Prompt, error) {
	prompts := make([]Prompt, generatedPrompts)
	for i := range prompts {
		var text strings.Builder
		for range promptTokens - (len(instruction)+markLength)/4 {
			text.WriteString(filler[mathrand.IntN(len(filler))] + " ")
		}
		body := t.api.ProbeBody(wire.Probe{Model: t.model, Prompt: text.String() + instruction, CapField: t.capField()})
		body, err := sjson.DeleteBytes(body, t.capField())
		if err == nil {
			prompts[i], err = t.prepare(body, outputTokens)
		}
		if err != nil {
			return nil, err
		}
	}
	return prompts, nil
}

// ReadPrompts reads request bodies, or the lines of a batch file that wrap them.
// outputTokens is the limit for those that set none.
func (t *Target) ReadPrompts(file io.Reader, outputTokens int) ([]Prompt, error) {
	text, err := io.ReadAll(io.LimitReader(file, maxPromptFile+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxPromptFile:
		return nil, errors.New("it is over 256 MiB; a few hundred lines are enough")
	case !utf8.Valid(text), bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New("it is not UTF-8; save it as UTF-8")
	}
	var prompts []Prompt
	for line := 1; ; {
		// Files that were joined have a byte order mark each.
		rest := bytes.TrimLeft(text, "\uFEFF \t\r\n")
		line += bytes.Count(text[:len(text)-len(rest)], []byte{'\n'})
		if len(rest) == 0 {
			break
		}
		var body json.RawMessage
		if json.NewDecoder(bytes.NewReader(rest)).Decode(&body) != nil || body[0] != '{' {
			return nil, fmt.Errorf("line %d is not a JSON object; write one request body on each line", line)
		}
		prompt, err := t.prepare(unwrap(body), outputTokens)
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
		prompt.line = line
		prompts, text, line = append(prompts, prompt), rest[len(body):], line+bytes.Count(body, []byte{'\n'})
	}
	if len(prompts) == 0 {
		return nil, errors.New("it holds no request; write one request body on each line")
	}
	return prompts, nil
}

// unwrap takes the body out of a line of an OpenAI or Anthropic batch file.
func unwrap(line []byte) []byte {
	for _, field := range []string{"body", "params"} {
		if body := gjson.GetBytes(line, field); body.IsObject() && gjson.GetBytes(line, "custom_id").Exists() {
			return []byte(body.Raw)
		}
	}
	return line
}

// capField is some name even on an API that has no output limit.
func (t *Target) capField() string {
	return cmp.Or(t.api.LimitField(t.endpoint.CapField), "max_tokens")
}

// prepare gives a body the tested model, a stream that reports its usage, and an output limit.
func (t *Target) prepare(body []byte, outputTokens int) (Prompt, error) {
	var err error
	set := func(path string, value any) {
		if err == nil {
			body, err = sjson.SetBytes(body, path, value)
		}
	}
	has := func(path string) bool { return gjson.GetBytes(body, path).Exists() }
	limits := func(path string) bool { return gjson.GetBytes(body, path).Num >= 1 }
	set("model", t.model)
	if t.api.Streams() {
		set("stream", true)
		if !limits(t.capField()) && !limits(t.api.LimitField("max_tokens")) && !limits(t.api.LimitField("max_completion_tokens")) {
			set(t.capField(), outputTokens)
		}
	}
	switch {
	case t.api.UsageOnRequest && !has("stream_options"):
		set("stream_options.include_usage", true)
	case t.api.Stores && !has("store"):
		set("store", false)
	}
	if err != nil {
		return Prompt{}, err
	}
	request, problem := wire.ReadRequest(t.api, body)
	if problem != nil {
		return Prompt{}, errors.New(problem.Message)
	}
	for _, path := range t.api.Openings {
		if text := gjson.GetBytes(body, path); text.Type == gjson.String && bytes.HasPrefix(body[text.Index:], []byte(text.Raw)) {
			return Prompt{request: request, opening: text.Index + 1}, nil
		}
	}
	return Prompt{}, fmt.Errorf("it has no text at %s, as a %s request would; choose the API with --api", t.api.Openings[0], t.api.Name)
}

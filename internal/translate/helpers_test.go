package translate

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// failer is what tests, fuzz targets and properties have in common.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

var (
	toChat     = Target{API: wire.Chat, Model: "qwen", Issuer: "local", CapField: "max_tokens"}
	toOpenAI   = Target{API: wire.Chat, Model: "gpt", Issuer: "openai", CapField: "max_completion_tokens", Server: OpenAIServer}
	toGemini   = Target{API: wire.Chat, Model: "gemini", Issuer: "google", CapField: "max_tokens", Server: GoogleServer}
	toMessages = Target{API: wire.Messages, Model: "claude-opus-5", Issuer: "claude"}
	toBudgeted = Target{API: wire.Messages, Model: "claude-haiku-4-5", Issuer: "claude"}
)

type direction struct {
	from *wire.API
	to   Target
}

var (
	chatToMessages      = direction{wire.Chat, toMessages}
	messagesToChat      = direction{wire.Messages, toChat}
	responsesToChat     = direction{wire.Responses, toChat}
	responsesToMessages = direction{wire.Responses, toMessages}

	directions = []direction{chatToMessages, messagesToChat, responsesToChat, responsesToMessages}
)

func (d direction) String() string { return d.from.Name + "-to-" + d.to.API.Name }

func (d direction) ignoring(fields ...string) direction {
	d.to.Ignore = fields
	return d
}

func (d direction) open(body string) *Source {
	request, problem := wire.ReadRequest(d.from, []byte(body))
	if problem != nil {
		panic(problem.Message + " " + body)
	}
	return Open(request)
}

// try also checks what holds for every translation: it is valid, and within the size that was announced.
func (d direction) try(t failer, body string) (string, *Obstacle) {
	t.Helper()
	source := d.open(body)
	defer source.Release()
	size, obstacle := source.Check(d.to)
	if obstacle != nil {
		return "", obstacle
	}
	written := source.Write(nil, d.to)
	if !json.Valid(written) || len(written) > size {
		t.Fatalf("wrote %d bytes of at most %d, valid %v: %s", len(written), size, json.Valid(written), written)
	}
	return string(written), nil
}

func (d direction) request(t failer, body string) string {
	t.Helper()
	written, obstacle := d.try(t, body)
	if obstacle != nil {
		t.Fatalf("%v: %v", d, obstacle)
	}
	return written
}

// hello is a short request with more members, which are JSON.
func (d direction) hello(members string) string {
	prompt := `"messages":[{"role":"user","content":"hi"}]`
	if d.from == wire.Responses {
		prompt = `"input":"hi"`
	}
	return `{"model":"m",` + strings.TrimSuffix(prompt+","+members, ",") + `}`
}

func (d direction) wantRefused(t failer, body, field string) {
	t.Helper()
	written, obstacle := d.try(t, body)
	if obstacle == nil || obstacle.Field != field {
		t.Fatalf("%v: obstacle %v, want one at %q, for %s\nwrote %s", d, obstacle, field, body, written)
	}
}

func sameJSON(a, b string) bool {
	var x, y any
	return json.Unmarshal([]byte(a), &x) == nil && json.Unmarshal([]byte(b), &y) == nil && reflect.DeepEqual(x, y)
}

// wantAt checks the value at a path. An empty want means that there is none.
func wantAt(t failer, document, path, want string) {
	t.Helper()
	if got := gjson.Get(document, path).Raw; got != want && !sameJSON(got, want) {
		t.Fatalf("%s is %s\nwant %s\nin %s", path, got, want, document)
	}
}

func (d direction) newAnswer(request string) *Answer {
	source := d.open(request)
	defer source.Release()
	return source.NewAnswer(d.to, "a1b2", time.Unix(1700000000, 0))
}

// streamRequest asks for all that an answer can hold.
func (d direction) streamRequest() string {
	switch d.from {
	case wire.Chat:
		return d.hello(`"stream":true,"stream_options":{"include_usage":true}`)
	case wire.Messages:
		return d.hello(`"stream":true,"thinking":{"type":"adaptive"}`)
	}
	return d.hello(`"stream":true`)
}

func (d direction) wholeRequest() string {
	return strings.Replace(d.streamRequest(), `"stream":true`, `"stream":false`, 1)
}

// play gives an answer the data of a target's events, and then the end.
func play(a *Answer, events ...string) (string, error) {
	var out []byte
	for _, data := range events {
		out, _ = a.Event(out, []byte(data)) // End repeats the error
	}
	out, err := a.End(out)
	return string(out), err
}

func (d direction) stream(t failer, events ...string) heard {
	t.Helper()
	out, err := play(d.newAnswer(d.streamRequest()), events...)
	if err != nil {
		t.Fatalf("%v: %v after\n%s", d, err, out)
	}
	return hearStream(t, d.from, out)
}

func (d direction) whole(t failer, body string) string {
	t.Helper()
	out, err := d.newAnswer(d.wholeRequest()).Whole([]byte(body))
	if err != nil || !json.Valid(out) {
		t.Fatalf("%v: %v, giving %s", d, err, out)
	}
	return string(out)
}

func js(v any) string {
	encoded, _ := json.Marshal(v)
	return string(encoded)
}

func chunk(delta string) string {
	return `{"id":"c","model":"qwen","choices":[{"index":0,"delta":` + delta + `,"finish_reason":null}]}`
}

func lastChunk(reason string) string {
	return `{"choices":[{"index":0,"delta":{},"finish_reason":"` + reason + `"}]}`
}

func callChunk(index int, id, name, arguments string) string {
	if name == "" {
		return chunk(fmt.Sprintf(`{"tool_calls":[{"index":%d,"function":{"arguments":%s}}]}`, index, js(arguments)))
	}
	return chunk(fmt.Sprintf(`{"tool_calls":[{"index":%d,"id":%q,"type":"function","function":{"name":%q,"arguments":%s}}]}`, index, id, name, js(arguments)))
}

const messageStart = `{"type":"message_start","message":{"id":"msg_1","model":"claude","content":[],"usage":{"input_tokens":7,"output_tokens":1}}}`

// blockEvents gives the events of one block of a Messages stream.
func blockEvents(index int, start string, deltas ...string) []string {
	events := []string{fmt.Sprintf(`{"type":"content_block_start","index":%d,"content_block":%s}`, index, start)}
	for _, delta := range deltas {
		events = append(events, fmt.Sprintf(`{"type":"content_block_delta","index":%d,"delta":%s}`, index, delta))
	}
	return append(events, fmt.Sprintf(`{"type":"content_block_stop","index":%d}`, index))
}

func messageEvents(stop string, blocks ...[]string) []string {
	events := []string{messageStart}
	for _, b := range blocks {
		events = append(events, b...)
	}
	return append(events, `{"type":"message_delta","delta":{"stop_reason":"`+stop+`"},"usage":{"output_tokens":9}}`, `{"type":"message_stop"}`)
}

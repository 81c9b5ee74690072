// Package bench compares what this plugin, a bare reverse_proxy and nginx cost
// in front of an instant upstream. It shares no code with the proxies.
package bench

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"
)

// The names have one length, so that a request's length shows that it arrived whole.
const clientModel, upstreamModel = "bench-chat", "bench-v1.0"

// Workload is one kind of traffic.
type Workload struct {
	Name    string
	Summary string
	// Scaling marks a workload that only shows how another one grows.
	Scaling bool

	promptBytes, tokens int
	escapes             bool
	// streams is the number of answers held open. When it is 0, each is read at once.
	streams int
	// longestPrompt, if set, spreads the clients' prompts evenly from promptBytes up to it.
	longestPrompt int
	// arrivals, if set, is the number of requests in a turn. They come one each spacing, whether or not earlier ones have ended.
	arrivals int
	spacing  time.Duration
	// tokenGap is the upstream's pause before each later token.
	tokenGap time.Duration
}

// Workloads lists every workload.
func Workloads() []Workload {
	return []Workload{
		{Name: "prompt-4k", Summary: "4 KB prompt", promptBytes: 4_000, tokens: 20},
		{Name: "prompt-40k", Summary: "40 KB prompt, dense with escapes", Scaling: true, promptBytes: 40_000, tokens: 20, escapes: true},
		{Name: "prompt-400k", Summary: "400 KB prompt, dense with escapes", promptBytes: 400_000, tokens: 20, escapes: true},
		{Name: "prompt-4m", Summary: "4 MB prompt, dense with escapes", Scaling: true, promptBytes: 4_000_000, tokens: 20, escapes: true},
		{Name: "answer-1000", Summary: "1,000-token answer", promptBytes: 4_000, tokens: 1000},
		{
			Name: "paced-200", Summary: "200 streams of 200 tokens, at 40 tokens a second each", promptBytes: 4_000, tokens: 200,
			arrivals: 200, spacing: 5 * time.Millisecond, tokenGap: 25 * time.Millisecond,
		},
		{
			Name: "steady-50", Summary: "50 requests a second, with prompts of 10,000 to 50,000 tokens", promptBytes: 40_000, longestPrompt: 200_000, tokens: 20,
			arrivals: 200, spacing: 20 * time.Millisecond,
		},
		{Name: "streams-500", Summary: "500 open streams with 4 KB prompts", Scaling: true, promptBytes: 4_000, tokens: 20, streams: 500},
		{Name: "streams-5000", Summary: "5,000 open streams with 4 KB prompts", promptBytes: 4_000, tokens: 20, streams: 5000},
	}
}

// SelectWorkloads returns those named, or else the usual ones. scaling adds those that show growth.
func SelectWorkloads(names []string, scaling bool) ([]Workload, error) {
	var all []string
	var chosen []Workload
	for _, w := range Workloads() {
		if all = append(all, w.Name); slices.Contains(names, w.Name) || w.Scaling && scaling || !w.Scaling && len(names) == 0 {
			chosen = append(chosen, w)
		}
	}
	for _, name := range names {
		if !slices.Contains(all, name) {
			return nil, fmt.Errorf("there is no workload %q; choose from %s", name, strings.Join(all, ", "))
		}
	}
	return chosen, nil
}

// Both texts are already escaped for JSON. The second is source code, as an agent would send it.
const (
	prose = `The ferry leaves at seven and the market opens an hour later, so there is time for coffee. `
	code  = `\tif name == \"caf\u00e9\" {\n\t\tlog(\"C:\\\\tmp\\\\a\", \"\\n\")\n\t}\n`
)

// request is one client's body. Each client has a conversation of its own.
func (w Workload) request(client int) []byte {
	text := prose
	if w.escapes {
		text = code
	}
	size := w.promptBytes + max(0, w.longestPrompt-w.promptBytes)*client/(Clients-1)
	return fmt.Appendf(nil, `{"model":%q,"messages":[{"role":"system","content":"You are a careful assistant."},{"role":"user","content":"%04d %s"}],"max_tokens":%d,"stream":true}`,
		clientModel, client, strings.Repeat(text, size/len(text)), w.tokens)
}

// answer is a chat stream, event by event.
type answer [][]byte

// eventsToFirstToken counts the role's event and the first token's.
const eventsToFirstToken = 2

func newAnswer(tokens int) answer {
	chunk := func(delta, finish string) []byte {
		return fmt.Appendf(nil, `data: {"id":"chatcmpl-5f0c2b7e9a414d6c8e31b07a","object":"chat.completion.chunk","created":1760000000,"model":%q,`+
			`"system_fingerprint":"fp_3c81d0a6f2","choices":[{"index":0,"delta":%s,"logprobs":null,"finish_reason":%s}]}`+"\n\n", upstreamModel, delta, finish)
	}
	words := strings.Fields(prose)
	events := answer{chunk(`{"role":"assistant","content":""}`, "null")}
	for i := range tokens {
		events = append(events, chunk(`{"content":" `+words[i%len(words)]+`"}`, "null"))
	}
	return append(events, chunk(`{}`, `"length"`), []byte("data: [DONE]\n\n"))
}

func (a answer) bytes() []byte { return bytes.Join(a, nil) }

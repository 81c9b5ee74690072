package wire_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

var (
	proseWords = strings.Fields(`the quick brown fox jumps over a lazy dog, and then it rests. Nobody knows precisely why`)
	// About one byte in five of this text belongs to an escape.
	codeWords = []string{`\n`, `\n\t`, `\"name\":`, `\\`, `if`, `err != nil`, `{`, `}`, `return`, `\u003c`, `x := y`, `\"value\",`, `func main()`}
)

// prompt draws words at random, so that no branch predictor can learn the text.
func prompt(words []string, size int) string {
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for text.Len() < size {
		text.WriteString(words[random.IntN(len(words))] + " ")
	}
	return text.String()
}

func BenchmarkReadRequest(b *testing.B) {
	message := func(text string) string { return `{"role":"user","content":"` + text + `"}` }
	for _, tc := range []struct{ name, messages string }{
		{"4KB", message(prompt(proseWords, 4<<10))},
		{"400KB/prose", message(prompt(proseWords, 400<<10))},
		{"400KB/escapes", message(prompt(codeWords, 400<<10))},
		{"400KB/unicode_escapes", message(prompt([]string{`\u4f60\u597d`, `\u4e16\u754c\u4eba\u6c11\uff0c`, `\ud83d\ude00`}, 400<<10))},
		{"400KB/accents", message(prompt(append([]string{"café", "—"}, proseWords...), 400<<10))},
		{"400KB/cjk", message(prompt([]string{"你好", "世界人民，", "这是一个很长的句子。"}, 400<<10))},
		{"400KB/2000_messages", strings.Repeat(message(prompt(proseWords, 170))+",", 1999) + message("?")},
	} {
		body := []byte(`{"model":"m","stream":true,"max_tokens":100,"messages":[` + tc.messages + `]}`)
		b.Run(tc.name+"/wire", func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				if _, problem := wire.ReadRequest(wire.Chat, body); problem != nil {
					b.Fatal(problem.Message)
				}
			}
		})
		b.Run(tc.name+"/json.Valid", func(b *testing.B) {
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				json.Valid(body)
			}
		})
	}
}

// ordinaryDeltas have the shapes of hosted providers' deltas. Their arguments are the text, a count and padding.
var ordinaryDeltas = map[*wire.API]string{
	wire.Chat: `data: {"id":"chatcmpl-0123456789abcdefghijklmnopqrs","object":"chat.completion.chunk","created":1700000000,"model":"some-model-2026-01-01",` +
		`"system_fingerprint":"fp_0123456789","choices":[{"index":0,"delta":{"content":"%[1]s"},"logprobs":null,"finish_reason":null}],"usage":null,"obfuscation":"%[3]s"}`,
	wire.Completions: `data: {"choices":[{"text":"%[1]s","index":0,"logprobs":null,"finish_reason":null}],"created":%[2]d,"model":"some-model","object":"text_completion","id":"cmpl-0123456789"}`,
	wire.Responses: "event: response.output_text.delta\n" + `data: {"type":"response.output_text.delta","sequence_number":%[2]d,"item_id":"msg_0123456789abcdef0123456789abcdef",` +
		`"output_index":0,"content_index":0,"delta":"%[1]s","logprobs":[],"obfuscation":"%[3]s"}`,
	wire.Messages: "event: content_block_delta\n" + `data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"%[1]s"}%[3]s}`,
}

func deltaStream(api *wire.API, deltas int) []byte {
	random := rand.New(rand.NewPCG(3, 4))
	var stream []byte
	for i := range deltas {
		stream = fmt.Appendf(stream, ordinaryDeltas[api]+"\n\n", " "+proseWords[random.IntN(len(proseWords))], i, strings.Repeat(" ", random.IntN(12)))
	}
	return stream
}

// countOutputs frames and classifies a stream as a relay does.
func countOutputs(api *wire.API, source io.Reader) (outputs int) {
	framer, stream := wire.NewFramer(source), wire.NewStream(&wire.Request{API: api, Choices: 1})
	for {
		next, err := framer.Next()
		if err != nil {
			return outputs
		}
		if stream.Classify(next) == wire.Output {
			outputs++
		}
	}
}

func BenchmarkAnswer(b *testing.B) {
	const deltas = 1000
	for _, api := range []*wire.API{wire.Chat, wire.Completions, wire.Responses, wire.Messages} {
		input := deltaStream(api, deltas)
		b.Run(api.Name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if got := countOutputs(api, bytes.NewReader(input)); got != deltas {
					b.Fatalf("got %d deltas", got)
				}
			}
		})
	}
}

package translate

import (
	"fmt"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// longPrompt is an agent's history of about this size: calls, and source code as their results.
func longPrompt(t failer, api *wire.API, size int) []byte {
	code := ""
	for len(code) < 3000 {
		code += "\tif err := run(ctx, \"name\"); err != nil {\n\t\treturn fmt.Errorf(\"running: %w\", err)\n\t}\n// What the next step is for, and why it comes here.\n"
	}
	chat := []byte(`{"model":"m","max_tokens":16,"messages":[{"role":"user","content":"Fix the build."}`)
	for i := 0; len(chat) < size; i++ {
		chat = fmt.Appendf(chat, `,{"role":"assistant","content":"Reading on.","tool_calls":[{"id":"call_%dx","type":"function","function":{"name":"f","arguments":"{\"path\":\"main.go\"}"}}]},`+
			`{"role":"tool","tool_call_id":"call_%[1]dx","content":%s}`, i, js(code))
	}
	chat = append(chat, "]}"...)
	switch api {
	case wire.Messages:
		return []byte(chatToMessages.request(t, string(chat)))
	case wire.Responses:
		return []byte(asResponses(string(chat)))
	}
	return chat
}

// BenchmarkRequest sets judging and writing beside the read that every request gets.
func BenchmarkRequest(b *testing.B) {
	for _, d := range directions {
		for _, size := range []int{400 << 10, 4000 << 10} {
			body := longPrompt(b, d.from, size)
			request, _ := wire.ReadRequest(d.from, body)
			buffer := make([]byte, 0, 2*len(body))
			run := func(step string, do func()) {
				b.Run(fmt.Sprintf("%v/%dKB/%s", d, size>>10, step), func(b *testing.B) {
					b.SetBytes(int64(len(body)))
					b.ReportAllocs()
					for b.Loop() {
						do()
					}
				})
			}
			run("read", func() { _, _ = wire.ReadRequest(d.from, body) })
			for _, step := range []string{"judge", "write"} {
				run(step, func() {
					source := Open(request)
					defer source.Release()
					if _, obstacle := source.Check(d.to); obstacle != nil {
						b.Fatal(obstacle)
					}
					if step == "write" {
						source.Write(buffer, d.to)
					}
				})
			}
		}
	}
}

func BenchmarkEvent(b *testing.B) {
	for _, d := range directions {
		b.Run(d.String(), func(b *testing.B) {
			data := []byte(chunk(`{"content":" word"}`))
			if d.to.API == wire.Messages {
				data = []byte(`{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":" word"}}`)
			}
			var a *Answer
			var out []byte
			b.ReportAllocs()
			for n := 0; b.Loop(); n++ {
				if n%1000 == 0 {
					a = d.newAnswer(d.streamRequest())
				}
				out, _ = a.Event(out[:0], data)
			}
		})
	}
}

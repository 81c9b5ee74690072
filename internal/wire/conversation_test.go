package wire_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const laterTurns = `,{"role":"assistant","content":"a"},{"role":"user","content":"b"}`

// conversations gives the members of a first and a later turn. %[1]s is the
// text that tells one conversation from another.
var conversations = map[string]struct {
	api          *wire.API
	first, later string
}{
	"chat": {
		wire.Chat,
		`"messages":[{"role":"system","content":"s"},{"role":"user","content":"%[1]s"}]`,
		`"messages":[{"role":"system","content":"s"},{"role":"user","content":"%[1]s"}` + laterTurns + `],"temperature":1`,
	},
	"role after the content": {
		wire.Chat,
		`"messages":[{"content":"%[1]s","role":"user"}]`,
		`"messages":[{"content":"%[1]s","role":"user"}` + laterTurns + `]`,
	},
	"image before the text": {
		wire.Chat,
		`"messages":[{"role":"user","content":[{"type":"image_url"},{"type":"text","text":"%[1]s"}]}]`,
		`"messages":[{"role":"user","content":[{"type":"image_url"},{"type":"text","text":"%[1]s"}]}` + laterTurns + `]`,
	},
	"cache marker moves on": {
		wire.Messages,
		`"messages":[{"role":"user","content":[{"cache_control":{"type":"ephemeral"},"type":"text","text":"%[1]s"}]}]`,
		`"messages":[{"role":"user","content":"%[1]s"}` + laterTurns + `]`,
	},
	"system blocks": {
		wire.Messages,
		`"system":[{"type":"text","text":"%[1]s"}],"messages":[{"role":"user","content":"u"}]`,
		`"messages":[{"role":"user","content":"u"}` + laterTurns + `],"system":"%[1]s"`,
	},
	"input grows into a list": {
		wire.Responses,
		`"instructions":"s","input":"%[1]s"`,
		`"instructions":"s","input":[{"role":"user","content":"%[1]s"}` + laterTurns + `]`,
	},
	"cache key": {
		wire.Responses,
		`"prompt_cache_key":"%[1]s","input":"a"`,
		`"prompt_cache_key":"%[1]s","input":"b"`,
	},
}

func TestConversationKeys(t *testing.T) {
	for name, tc := range conversations {
		t.Run(name, func(t *testing.T) {
			key := func(members, text string) uint64 {
				return mustRead(t, tc.api, `{"model":"m",`+fmt.Sprintf(members, text)+`}`).Conversation
			}
			for _, length := range []int{0, 2040, 4060, 100_000} {
				filler := strings.Repeat("x", length)
				first := key(tc.first, "one"+filler)
				if first != key(tc.later, "one"+filler) {
					t.Errorf("with %d more bytes of text, the key changes between turns", length)
				}
				if first == key(tc.first, "two"+filler) {
					t.Errorf("with %d more bytes of text, two conversations share a key", length)
				}
			}
		})
	}
}

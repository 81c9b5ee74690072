package wire_test

import (
	"bytes"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

type member struct{ key, value string }

// split sorts an object's members, repeated ones included, by whether they have one of the names.
func split(t *testing.T, body []byte, names ...string) (named, others []member) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(body))
	if _, err := decoder.Token(); err != nil || !json.Valid(body) {
		t.Fatalf("%q is not valid JSON", body)
	}
	for decoder.More() {
		var value json.RawMessage
		key, _ := decoder.Token()
		if err := decoder.Decode(&value); err != nil {
			t.Fatal(err)
		}
		m := member{key.(string), string(value)}
		if slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(strings.ToLower(m.key), name) }) {
			named = append(named, m)
		} else {
			others = append(others, m)
		}
	}
	return named, others
}

func checkCap(t *testing.T, api string, body []byte, limit int) {
	limits := []string{"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"}
	capped, applied := capBody(t, api, body, limit, "max_completion_tokens")
	if applied == bytes.Equal(capped, body) {
		t.Fatalf("%s: %q became %q, and applied is %v", api, body, capped, applied)
	}
	before, _ := split(t, body, limits...)
	after, _ := split(t, capped, limits...)
	if budgets, _ := split(t, body, "thinking", "reasoning", "fallbacks"); budgets != nil && !applied {
		return
	}
	if len(after) == 0 || len(after) > max(1, len(before)) {
		t.Fatalf("%s: %q became %q", api, body, capped)
	}
	for _, m := range after {
		if tokens, err := strconv.Atoi(m.value); err != nil || tokens < 0 || tokens > limit {
			t.Fatalf("%s: %q became %q, which is not within %d", api, body, capped, limit)
		}
	}
	edited := append([]string{"thinking", "reasoning", "min_tokens", "fallbacks"}, limits...)
	_, want := split(t, body, edited...)
	if _, got := split(t, capped, edited...); !slices.Equal(got, want) {
		t.Fatalf("%s: %q became %q, with other members changed", api, body, capped)
	}
}

func checkTrim(t *testing.T, api string, body []byte, limit int) {
	trimmed, applied := trimBody(t, api, body, limit)
	if applied == bytes.Equal(trimmed, body) || applied && estimate(t, api, string(body)) <= limit {
		t.Fatalf("%s: %q became %q, and applied is %v", api, body, trimmed, applied)
	}
	if _, signed := readAs(t, api, body).WithoutReasoning(); !applied || signed {
		return
	}
	field := "messages"
	if api == "responses" {
		field = "input"
	}
	before, want := split(t, body, field)
	after, got := split(t, trimmed, field)
	var all, kept []json.RawMessage
	if json.Unmarshal([]byte(before[0].value), &all) != nil || json.Unmarshal([]byte(after[0].value), &kept) != nil ||
		!slices.Equal(got, want) || len(kept) == 0 || !bytes.Equal(kept[len(kept)-1], all[len(all)-1]) {
		t.Fatalf("%s: %q became %q", api, body, trimmed)
	}
	for _, element := range all {
		if len(kept) > 0 && bytes.Equal(kept[0], element) {
			kept = kept[1:]
		}
	}
	if len(kept) > 0 {
		t.Fatalf("%s: %q became %q, with elements that it did not have", api, body, trimmed)
	}
}

func FuzzCapAndTrim(f *testing.F) {
	for _, tc := range capCases {
		f.Add(request(tc.sent), uint16(tc.limit))
	}
	for _, tc := range trimCases {
		f.Add(conversationRequest(tc.api, tc.elements), uint16(0))
	}
	f.Fuzz(func(t *testing.T, body []byte, above uint16) {
		for _, api := range []string{"chat", "completions", "responses", "messages"} {
			read, problem := wire.ReadRequest(wire.Named(api), body)
			if problem != nil {
				continue
			}
			checkCap(t, api, read.Body(), 16+int(above))
			checkTrim(t, api, read.Body(), 1+int(above))
		}
	})
}

package wire_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// goServerView is how a target written in Go reads a request.
type goServerView struct {
	Model  string
	Stream bool
}

// referenceRead applies ReadRequest's rules with encoding/json.
func referenceRead(body []byte, promptField string) (view goServerView, ok bool) {
	if !utf8.Valid(body) || json.Unmarshal(body, &view) != nil || view.Model == "" || len(view.Model) > wire.MaxModelBytes {
		return view, false
	}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	seen := map[string]bool{}
	// At depth 1, keys alternate with the first tokens of their values.
	for depth, atKey := 0, true; ; {
		token, err := decoder.Token()
		if err != nil {
			return view, true
		}
		if depth == 1 {
			key, _ := token.(string)
			for _, guarded := range append(wire.FieldKeys(), promptField) {
				if atKey && strings.EqualFold(key, guarded) {
					if seen[guarded] || key != guarded && (guarded == "model" || guarded == "stream") {
						return view, false
					}
					seen[guarded] = true
				}
			}
			atKey = !atKey
		}
		switch token {
		case json.Delim('{'), json.Delim('['):
			if depth++; depth > wire.MaxDepth {
				return view, false
			}
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
	}
}

func membersOf(t *testing.T, body []byte) map[string]json.RawMessage {
	t.Helper()
	var members map[string]json.RawMessage
	if err := json.Unmarshal(body, &members); err != nil {
		t.Fatalf("%q: %v", body, err)
	}
	return members
}

// checkReadRequest reports whether the body was accepted.
func checkReadRequest(t *testing.T, body []byte) bool {
	t.Helper()
	if len(body) > 64<<10 {
		return false // the reference knows no limit on a field's size
	}
	plain := bytes.TrimPrefix(body, []byte(bom))
	accepted := false
	for api, promptField := range map[*wire.API]string{wire.Chat: "messages", wire.Completions: "prompt", wire.Responses: "input", wire.Messages: "messages"} {
		want, ok := referenceRead(plain, promptField)
		accepted = accepted || ok
		request, problem := wire.ReadRequest(api, body)
		if (problem == nil) != ok {
			t.Fatalf("%q: got problem %+v, but the reference accepts it: %v", body, problem, ok)
		}
		if !ok {
			continue
		}
		if got := (goServerView{request.Model, request.Stream}); got != want {
			t.Fatalf("%q: got %+v, want %+v", body, got, want)
		}
		if request.Choices < 1 || request.PromptTokens < 0 || request.MaxOutput < 0 {
			t.Fatalf("%q: a count is out of range in %+v", body, request)
		}
		if job, problem := wire.ReadRequest(api, request.Unstreamed()); problem != nil || job.Stream || job.WantsUsage {
			t.Fatalf("%q: unstreamed, it became %q", body, request.Unstreamed())
		}
		other := "other"
		if want.Model == other {
			other = "another"
		}
		renamed := membersOf(t, plain)
		renamed["model"] = json.RawMessage(`"` + other + `"`)
		got := bytes.Join(request.WithModel(other), nil)
		if !maps.EqualFunc(membersOf(t, got), renamed, slices.Equal) {
			t.Fatalf("%q: with another model it became %q", body, got)
		}
	}
	return accepted
}

func randomJSON(random *rand.Rand, depth int) string {
	scalars := []string{`true`, `false`, `null`, `0`, `-1.5E+3`, `7`, `""`, `"user"`, `"a\\"`, `"\"\u00e9\n"`, `"more than eight bytes, é"`}
	switch shape := random.IntN(4); {
	case depth > 0 && shape == 0:
		return "{" + strings.Join(randomMembers(random, depth-1), ",") + "}"
	case depth > 0 && shape == 1:
		elements := make([]string, random.IntN(6))
		for i := range elements {
			elements[i] = randomJSON(random, depth-1)
		}
		return "[ " + strings.Join(elements, ",\n") + "]"
	}
	return scalars[random.IntN(len(scalars))]
}

func randomMembers(random *rand.Rand, depth int) []string {
	keys := strings.Fields(`model Model stream str\u0065am messages prompt input system role content text n tools max_tokens`)
	members := make([]string, random.IntN(4))
	for i := range members {
		members[i] = `"` + keys[random.IntN(len(keys))] + `" : ` + randomJSON(random, depth)
	}
	return members
}

func TestReadRequestAgreesWithEncodingJSON(t *testing.T) {
	const bodies, damage = 4000, "\"\\{}[],: 0e-.u\x00\x1f\x7f\xff"
	random := rand.New(rand.NewPCG(1, 2))
	accepted := 0
	for range bodies {
		members := randomMembers(random, 4)
		members = slices.Insert(members, random.IntN(len(members)+1), `"model":"m"`)
		body := []byte("{" + strings.Join(members, ",") + "}")
		if random.IntN(2) == 0 {
			body[random.IntN(len(body))] = damage[random.IntN(len(damage))]
		}
		if checkReadRequest(t, body) {
			accepted++
		}
	}
	if accepted < bodies/4 || accepted > bodies*3/4 {
		t.Errorf("%d of %d bodies were accepted; the generator must exercise both outcomes", accepted, bodies)
	}
}

func FuzzReadRequest(f *testing.F) {
	for _, tc := range refusals {
		f.Add([]byte(tc.body))
	}
	for _, tc := range variations {
		f.Add([]byte(tc.body))
	}
	for _, tc := range conversations {
		f.Add([]byte(`{"model":"m",` + tc.later + `}`))
	}
	for _, tc := range namedState {
		f.Add([]byte(`{"model":"m",` + tc.members + `}`))
	}
	f.Add([]byte(`{"model":"m","input":"` + prompt(append([]string{"é", "世界", "😀"}, codeWords...), 400) + `"}`))
	f.Fuzz(func(t *testing.T, body []byte) { checkReadRequest(t, body) })
}

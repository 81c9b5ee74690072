package wire_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// The command line can still choose others.
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "400", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// element is a message or item, with what its generator knows of it.
type element struct {
	json string
	// exchange counts from 0. It is instruction for text that must always stay.
	exchange int
}

const instruction = -1

// conversation draws well-formed exchanges, so that the right cuts are known without reading any JSON.
type conversation struct {
	*rapid.T
	api      string
	elements []element
	exchange int
}

func (c *conversation) upTo(n int) int { return rapid.IntRange(0, n).Draw(c.T, "count") }

func (c *conversation) text() string {
	return fmt.Sprintf(`"%d%s"`, len(c.elements), strings.Repeat(`\"role\":\"user\", é],`, c.upTo(12)))
}

func (c *conversation) add(format string, args ...any) {
	c.elements = append(c.elements, element{fmt.Sprintf(format, args...), c.exchange})
}

func (c *conversation) maybeInstruct() {
	if c.upTo(3) == 3 {
		role := []string{"system", "developer"}[c.upTo(1)]
		c.elements = append(c.elements, element{fmt.Sprintf(`{"content":%s,"role":%q}`, c.text(), role), instruction})
	}
}

func (c *conversation) user() {
	switch c.upTo(3) {
	case 2:
		c.add(`{"content":[{"type":"text","text":%s},{"source":{"data":%q}}], "role":"us\u0065r"}`, c.text(), strings.Repeat("QUJD", 600))
	default:
		c.add(`{"role":"user","content":%s}`, c.text())
	}
}

func (c *conversation) toolRound() {
	var calls, results []string
	for i := range 1 + c.upTo(2) {
		// Some servers number their calls afresh in each answer.
		id := fmt.Sprint("call_", i)
		switch c.api {
		case "chat":
			calls = append(calls, fmt.Sprintf(`{"id":%q,"function":{"arguments":%s}}`, id, c.text()))
			results = append(results, fmt.Sprintf(`{"role":"tool","tool_call_id":%q,"content":%s}`, id, c.text()))
		case "messages":
			calls = append(calls, fmt.Sprintf(`{"type":"tool_use","id":%q,"input":{"role":"user"}}`, id))
			results = append(results, fmt.Sprintf(`{"type":"tool_result","tool_use_id":%q,"content":%s}`, id, c.text()))
		default:
			kind := []string{"function_call", "custom_tool_call", "computer_call"}[c.upTo(2)]
			calls = append(calls, fmt.Sprintf(`{"type":%q,"id":"fc_1","call_id":%q,"arguments":%s}`, kind, id, c.text()))
			results = append(results, fmt.Sprintf(`{"type":"%s_output","call_id":%q,"output":%s}`, kind, id, c.text()))
		}
	}
	switch c.api {
	case "chat":
		c.add(`{"role":"assistant","content":null,"tool_calls":[%s]}`, strings.Join(calls, ","))
	case "messages":
		c.add(`{"role":"assistant","content":[{"type":"thinking","signature":""},%s]}`, strings.Join(calls, ","))
		c.add(`{"role":"user","content":[%s,{"type":"text","text":%s}]}`, strings.Join(results, ","), c.text())
		return
	default:
		c.add(`{"type":"reasoning","id":"rs_1","summary":[]}`)
		for _, call := range calls {
			c.add("%s", call)
		}
	}
	for _, result := range results {
		if c.upTo(4) == 4 {
			c.user() // an interruption, which opens no exchange
		}
		c.add("%s", result)
	}
}

func (c *conversation) draw() {
	for last := c.upTo(6); ; c.exchange++ {
		for range 1 + c.upTo(1) {
			c.maybeInstruct()
			c.user()
		}
		for range c.upTo(2) {
			c.toolRound()
		}
		if c.exchange == last {
			return
		}
		c.add(`{"role":"assistant","content":%s}`, c.text())
	}
}

// from renders the request without the exchanges before one.
func (c *conversation) from(exchange int, space string) string {
	var kept []string
	for _, e := range c.elements {
		if e.exchange == instruction || e.exchange >= exchange {
			kept = append(kept, e.json)
		}
	}
	field := map[string]string{"chat": "messages", "messages": "messages", "responses": "input"}[c.api]
	return fmt.Sprintf(`{"system":"s", %q:[%s%s%s],"model":"m","n":1.0}`, field, space, strings.Join(kept, space+","+space), space)
}

func estimate(t failer, api, body string) int { return readAs(t, api, []byte(body)).PromptTokens }

func trimBody(t failer, api string, body []byte, limit int) ([]byte, bool) {
	trimmed, changed := readAs(t, api, body).Trimmed(limit)
	if reread := readAs(t, api, trimmed.Body()); reread.PromptTokens != trimmed.PromptTokens {
		t.Fatalf("%s is estimated at %d tokens, and at %d when it is read again", trimmed.Body(), trimmed.PromptTokens, reread.PromptTokens)
	}
	return trimmed.Body(), changed
}

func TestTrimDropsJustEnoughWholeExchanges(t *testing.T) {
	for _, api := range []string{"chat", "responses", "messages"} {
		t.Run(api, rapid.MakeCheck(func(t *rapid.T) {
			c := &conversation{T: t, api: api}
			c.draw()
			space := []string{"", "\r\n\t "}[c.upTo(1)]
			// Limits on either side of a cut show any difference from the request's own estimate.
			limit := max(1, estimate(t, api, c.from(c.upTo(c.exchange), space))-c.upTo(1))
			first := 0
			for first < c.exchange && estimate(t, api, c.from(first, space)) > limit {
				first++
			}
			got, applied := trimBody(t, api, []byte(c.from(0, space)), limit)
			if want := c.from(first, space); string(got) != want || applied != (first > 0) {
				t.Fatalf("limit %d: got %v and\n%s\nwant\n%s", limit, applied, got, want)
			}
		}))
	}
}

const (
	ask    = `{"role":"user","content":"q"}`
	answer = `{"role":"assistant","content":"a"}`
)

// trimCases list the elements of a conversation, and the indexes of those that no limit drops.
var trimCases = map[string]struct {
	api      string
	elements []string
	kept     []int
}{
	"a greeting goes":  {"chat", []string{answer, ask}, []int{1}},
	"a prefill stays":  {"messages", []string{ask, answer, ask, answer}, []int{2, 3}},
	"no user":          {"chat", []string{answer, answer}, []int{0, 1}},
	"no message":       {"chat", nil, nil},
	"not all messages": {"chat", []string{ask, answer, `7`, ask}, []int{0, 1, 2, 3}},
	"the older form of a call": {
		"chat", []string{ask, `{"role":"assistant","function_call":{"name":"f"}}`, ask, `{"role":"function","name":"f"}`}, []int{0, 1, 2, 3},
	},
	"the result of a stored call": {
		"responses", []string{`{"type":"function_call_output","call_id":"a"}`, answer, ask, answer, ask}, []int{0, 1, 4},
	},
	"reasoning keeps what follows": {"responses", []string{ask, `{"type":"reasoning"}`, ask}, []int{0, 1, 2}},
	"an approval": {
		"responses", []string{ask, `{"type":"mcp_approval_request","id":"a"}`, ask, `{"type":"mcp_approval_response","approval_request_id":"a"}`}, []int{0, 1, 2, 3},
	},
	"a hosted tool that paused": {
		"messages", []string{
			ask, `{"role":"assistant","content":[{"type":"server_tool_use","id":"a"}]}`,
			ask, `{"role":"assistant","content":[{"type":"web_search_tool_result","tool_use_id":"a"}]}`,
		}, []int{0, 1, 2, 3},
	},
}

func conversationRequest(api string, elements []string) []byte {
	if api == "responses" {
		return request(`"input":[` + strings.Join(elements, ",") + `]`)
	}
	return request(`"messages":[` + strings.Join(elements, ",") + `]`)
}

func TestTrimUnusualConversations(t *testing.T) {
	for name, tc := range trimCases {
		var kept []string
		for _, i := range tc.kept {
			kept = append(kept, tc.elements[i])
		}
		got, applied := trimBody(t, tc.api, conversationRequest(tc.api, tc.elements), 1)
		if want := conversationRequest(tc.api, kept); !slices.Equal(got, want) || applied != (len(kept) < len(tc.elements)) {
			t.Errorf("%s: got %s, %v, want %s", name, got, applied, want)
		}
	}
}

func TestTrimLeavesWhatIsNoConversation(t *testing.T) {
	const turns = `[` + ask + `,` + answer + `,` + ask + `]`
	for api, members := range map[string]string{
		"completions": `"prompt":` + turns,
		"embeddings":  `"input":` + turns,
		"responses":   `"input":"one long text"`,
		"chat":        `"messages":{"a":` + turns + `}`,
		"":            `"messages":` + turns,
	} {
		if got, applied := trimBody(t, api, request(members), 1); applied || !slices.Equal(got, request(members)) {
			t.Errorf("%q: got %s, %v", api, got, applied)
		}
	}
}

func BenchmarkTrimBody(b *testing.B) {
	for _, exchanges := range []int{1000, 10_000} {
		read := readAs(b, "chat", conversationRequest("chat", slices.Repeat([]string{ask, answer}, exchanges)))
		b.Run(fmt.Sprint(exchanges), func(b *testing.B) {
			for b.Loop() {
				read.Trimmed(100)
			}
		})
	}
}

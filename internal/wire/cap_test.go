package wire_test

import (
	"cmp"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const unchanged = "unchanged"

// capCases give the members that follow the model. The limit is 100 and the field max_tokens unless they say otherwise.
var capCases = map[string]struct {
	api, field string
	limit      int
	sent, want string
}{
	"the target's field is added": {api: "chat", field: "max_completion_tokens", sent: `"a":1`, want: `"a":1,"max_completion_tokens":100`},
	"only chat uses that field":   {api: "messages", field: "n_predict", sent: `"a":1`, want: `"a":1,"max_tokens":100`},
	"lowered in place":            {api: "chat", sent: "\n\"max_tokens\" : 4000 , \"a\":\"\\u00e9<\" ", want: "\n\"max_tokens\" : 100 , \"a\":\"\\u00e9<\" "},
	"a lower cap stays":           {api: "chat", sent: `"max_tokens":10`, want: unchanged},
	"an equal cap stays":          {api: "chat", field: "max_completion_tokens", sent: `"max_completion_tokens":100`, want: unchanged},
	"no second field":             {api: "chat", field: "max_completion_tokens", sent: `"max_tokens":500`, want: `"max_completion_tokens":100`},
	"both, where one is refused":  {api: "chat", field: "max_completion_tokens", sent: `"max_tokens":10,"max_completion_tokens":500`, want: `"max_completion_tokens":10`},
	"every field":                 {api: "chat", sent: `"max_tokens":10,"max_completion_tokens":500,"n_predict":900`, want: `"max_tokens":10,"max_completion_tokens":100,"n_predict":100`},
	"a field the target ignores":  {api: "chat", sent: `"max_completion_tokens":500`, want: `"max_tokens":100`},
	"ignored, though lower":       {api: "chat", sent: `"n_predict":7`, want: `"max_tokens":7`},
	"unlimited":                   {api: "chat", sent: `"max_tokens":-1`, want: `"max_tokens":100`},
	"unlimited beside a cap":      {api: "chat", sent: `"max_tokens":10,"n_predict":-1`, want: `"max_tokens":10,"n_predict":10`},
	"null":                        {api: "chat", field: "max_completion_tokens", sent: `"max_tokens":null,"n_predict":null`, want: `"max_completion_tokens":100`},
	"null beside a cap":           {api: "chat", sent: `"max_completion_tokens":null,"max_tokens":10`, want: `"max_tokens":10`},
	"strings":                     {api: "chat", sent: `"max_tokens":"20","n_predict":"NaN"`, want: `"max_tokens":20,"n_predict":20`},
	"floats":                      {api: "chat", sent: `"max_tokens":1e3,"n_predict":1e999,"max_completion_tokens":50.5`, want: `"max_tokens":100,"n_predict":50,"max_completion_tokens":50`},
	"wraps round in 32 bits":      {api: "chat", sent: `"max_tokens":4294967295`, want: `"max_tokens":100`},
	"escaped":                     {api: "chat", sent: `"max_\u0074okens":500`, want: `"max_\u0074okens":100`},
	"other case beside":           {api: "chat", sent: `"max_tokens":5,"N_PREDICT":500`, want: `"max_tokens":5,"N_PREDICT":100`},
	"renamed beside a null":       {api: "chat", sent: `"max_tokens":null,"n_predict":500`, want: `"max_tokens":100`},
	"other case alone":            {api: "chat", sent: `"Max_Tokens":5`, want: `"max_tokens":5`},
	"inner keys":                  {api: "chat", sent: `"a":{"max_tokens":500}`, want: `"a":{"max_tokens":500},"max_tokens":100`},
	"choices share":               {api: "chat", sent: `"n":4,"max_tokens":100`, want: `"n":4,"max_tokens":25`},
	"many choices":                {api: "completions", sent: `"n":2,"best_of":20,"max_tokens":100`, want: `"n":2,"best_of":20,"max_tokens":16`},
	"a minimum follows":           {api: "chat", sent: `"min_tokens":200,"max_tokens":500`, want: `"min_tokens":100,"max_tokens":100`},
	"completions' default":        {api: "completions", sent: `"prompt":"a"`, want: `"prompt":"a","max_tokens":16`},
	"below that default":          {api: "completions", limit: 5, sent: `"prompt":"a"`, want: `"prompt":"a","max_tokens":5`},
	"Responses' minimum":          {api: "responses", limit: 5, sent: `"max_output_tokens":500`, want: `"max_output_tokens":16`},
	"at that minimum":             {api: "responses", limit: 5, sent: `"max_output_tokens":16`, want: unchanged},
	"warming a cache":             {api: "messages", sent: `"max_tokens":0`, want: unchanged},
	"embeddings":                  {api: "embeddings", sent: `"max_tokens":500`, want: unchanged},
	"a passed route":              {api: "", sent: `"max_tokens":500`, want: unchanged},

	"a fallback's limit": {
		api: "messages", sent: `"max_tokens":50,"fallbacks":[{"model":"x","max_tokens":64000},{"max_tokens":null},{"max_tokens":7}]`,
		want: `"max_tokens":50,"fallbacks":[{"model":"x","max_tokens":100},{"max_tokens":null},{"max_tokens":7}]`,
	},
	"a fallback's thinking": {
		api: "messages", limit: 4000, sent: `"max_tokens":9000,"fallbacks":[{"thinking":{"type":"enabled","budget_tokens":8000}}]`,
		want: `"max_tokens":4000,"fallbacks":[{"thinking":{"type":"enabled","budget_tokens":2000}}]`,
	},

	"no room to think": {api: "messages", limit: 1024, sent: `"max_tokens":8192,"thinking":{"type":"enabled","budget_tokens":4096}`, want: unchanged},
	"least thinking": {
		api: "messages", limit: 1025, sent: `"thinking":{"budget_tokens":4096,"type":"enabled"},"max_tokens":8192`,
		want: `"thinking":{"budget_tokens":1024,"type":"enabled"},"max_tokens":1025`,
	},
	"half for thinking": {
		api: "chat", limit: 4000, sent: `"max_tokens":8192,"reasoning":{"max_tokens":3990}`,
		want: `"max_tokens":4000,"reasoning":{"max_tokens":2000}`,
	},
	"thinking within the cap": {api: "messages", limit: 4000, sent: `"max_tokens":4000,"thinking":{"type":"enabled","budget_tokens":3990}`, want: unchanged},
	"adaptive thinking":       {api: "messages", sent: `"max_tokens":8192,"thinking":{"type":"adaptive"}`, want: `"max_tokens":100,"thinking":{"type":"adaptive"}`},
	"thinking is off": {
		api: "messages", sent: `"max_tokens":8192,"thinking":{"budget_tokens":4096,"type":"disabled"}`,
		want: `"max_tokens":100,"thinking":{"budget_tokens":4096,"type":"disabled"}`,
	},
}

func request(members string) []byte { return []byte(`{"model":"m",` + members + `}`) }

type failer interface {
	Fatalf(format string, args ...any)
}

// readAs takes an API's name, or nothing for a route that is passed on.
func readAs(t failer, api string, body []byte) *wire.Request {
	read, problem := wire.ReadRequest(cmp.Or(wire.Named(api), wire.Pass("/rerank")), body)
	if problem != nil {
		t.Fatalf("%s: %s", body, problem.Message)
	}
	return read
}

func capBody(t failer, api string, body []byte, limit int, field string) ([]byte, bool) {
	capped, changed := readAs(t, api, body).Capped(limit, field)
	return capped.Body(), changed
}

func TestCapBody(t *testing.T) {
	for name, tc := range capCases {
		sent, want := request(tc.sent), request(tc.want)
		if tc.want == unchanged {
			want = request(tc.sent)
		}
		got, applied := capBody(t, tc.api, sent, cmp.Or(tc.limit, 100), cmp.Or(tc.field, "max_tokens"))
		if string(got) != string(want) || applied != (tc.want != unchanged) {
			t.Errorf("%s: got %s, %v, want %s", name, got, applied, want)
		}
		if string(sent) != string(request(tc.sent)) {
			t.Errorf("%s: the caller's body became %s", name, sent)
		}
	}
}

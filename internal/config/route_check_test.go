package config

import (
	"encoding/json"
	"net/http"
	"testing"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
)

func TestRouteCheck(t *testing.T) {
	resolved := mustResolve(t, app(`,"labels":{"residency":"eu"}`, `,"local_region":"eu-west"`))
	check := func(text string) error {
		var route Route
		if err := json.Unmarshal([]byte(text), &route); err != nil {
			t.Fatal(err)
		}
		return CheckRoute(&route, resolved)
	}
	for _, text := range []string{
		`{}`,
		`{"require":[{"key":"region","values":["eu-west"],"match":[{"vars":{"{llm.class}":["default"]}}]}]}`,
		`{"pass":["/v1/rerank","/v1/audio/speech"]}`,
	} {
		if err := check(text); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
	for text, want := range map[string]string{
		`{"classify":[{}]}`: `unknown class ""`,
		`{"classify":[{"class":"default","match":[{}]},{"class":"default"}]}`: "never reached",
		`{"require":[{"key":"residency"}]}`:                                   "require residency has no values; list some of: eu",
		`{"pass":["/v1/"]}`:                                                   "use a path under /v1/",
		`{"pass":["/v1/*"]}`:                                                  "use one exact path",
		`{"pass":["/v1/a%2Fb"]}`:                                              "use one exact path",
		`{"pass":["/v1/a?key=SECRET"]}`:                                       "use one exact path",
		`{"pass":["/v1/models"]}`:                                             "built in",
		`{"pass":["/v1/messages/count_tokens"]}`:                              "built in",
	} {
		refused(t, check(text), want)
	}
}

func TestCheckHeaderUp(t *testing.T) {
	for _, name := range []string{"authorization", "Proxy-Authorization", "X-API-Key", "api-key", "X-Goog-Api-Key", "Cookie", "X-Auth-Token"} {
		for _, ops := range []*headers.HeaderOps{
			{Set: http.Header{name: {"SECRET"}}},
			{Add: http.Header{name: {"SECRET"}}},
			{Replace: map[string][]headers.Replacement{name: {{Search: "a", Replace: "SECRET"}}}},
		} {
			refused(t, CheckHeaderUp(ops), "would send a credential to every provider")
		}
	}
	for _, ops := range []*headers.HeaderOps{nil, {Delete: []string{"Authorization"}}, {Set: http.Header{"Idempotency-Key": {"1"}, "X-Max-Tokens": {"1"}}}} {
		if err := CheckHeaderUp(ops); err != nil {
			t.Error(err)
		}
	}
}

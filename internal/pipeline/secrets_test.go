package pipeline_test

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeFile(t *testing.T, path, contents string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestNoKeyOrPromptReachesAnotherParty(t *testing.T) {
	const keyA, keyB, clientKey, prompt = "key-of-a-1111", "key-of-b-2222", "key-of-client-3333", "private-prompt"
	t.Setenv("KEY_A", keyA)
	t.Setenv("KEY_B", keyB)
	elsewhere := newTarget(t, streams(wholeStream("elsewhere")))
	echo := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			key := r.Header.Get("Authorization") + r.Header.Get("Api-Key")
			answers(status, errorBody("oops", "bad key "+key+" for "+prompt), "X-Debug", key, "Location", elsewhere.URL)(w, r)
		}
	}
	a, b := newTarget(t, echo(307)), newTarget(t, streams(wholeStream("b")))
	p := startProxy(t, a.block("a", "api_key {env.KEY_A}"), b.block("b", "tier 1", "provider azure", "api_key {env.KEY_B}"))
	call := func() reply {
		return p.post(chatPath, `{"model":"m","stream":true,"user":"`+prompt+`"}`, "Authorization", "Bearer "+clientKey, "X-Api-Key", clientKey, "Api-Key", clientKey)
	}
	shown := fmt.Sprint(call().from("b", 2))
	a.set(echo(500))
	b.set(echo(500))
	shown += fmt.Sprint(call().fails(500, "oops"))
	a.set(streams(delta("a") + "data: " + errorBody("oops", "bad key "+keyA) + "\n\n"))
	b.set(streams(delta("b") + "data: " + errorBody("oops", "bad key "+keyB) + "\n\n"))
	shown += fmt.Sprint(call())

	sentTo := func(s *target) (all string) {
		for _, request := range s.seen() {
			all += fmt.Sprint(request.Header)
		}
		return all
	}
	if a.seen()[0].Header.Get("Authorization") != "Bearer "+keyA || b.seen()[0].Header.Get("Api-Key") != keyB || !strings.Contains(shown, "[redacted]") {
		t.Errorf("a got %s, b got %s, the client got %s", sentTo(a), sentTo(b), shown)
	}
	for party, test := range map[string]struct {
		saw       string
		forbidden []string
	}{
		"a":          {sentTo(a), []string{keyB, clientKey}},
		"b":          {sentTo(b), []string{keyA, clientKey}},
		"the client": {shown, []string{keyA, keyB}},
		"the log":    {p.log(), []string{keyA, keyB, clientKey, prompt}},
	} {
		for _, secret := range test.forbidden {
			if strings.Contains(test.saw, secret) {
				t.Errorf("%s saw %s", party, secret)
			}
		}
	}
	wantRequests(t, elsewhere, 0)
}

func TestOnlyListedHeadersPass(t *testing.T) {
	a := newTarget(t, answers(200, `{}`, "Set-Cookie", "s=1", "Openai-Organization", "acme", "Anthropic-Organization-Id", "acme",
		"LLM-Target", "forged", "Retry-After", "5", "X-Request-Id", "theirs"))
	p := startSite(t, "llm_proxy {\nheader_up X-Team {http.request.header.X-Caller}/{llm.class}\nheader_down X-Edge yes\n}",
		noProbes+a.block("a", "header OpenAI-Project proj"))
	got := p.post("/v1/messages", plainBody, "Cookie", "c=1", "X-Caller", "search", "X-Forwarded-For", "192.0.2.1", "OpenAI-Organization", "other",
		"Anthropic-Beta", "tools", "Traceparent", "00-1-2-01", "Cache-Control", "no-store")
	got.from("a", 1).has("X-Request-Id", "theirs").has("X-Edge", "yes")
	for _, dropped := range []string{"Set-Cookie", "Openai-Organization", "Anthropic-Organization-Id", "Retry-After"} {
		got.has(dropped, "")
	}
	for name, want := range map[string]string{
		"Cookie": "", "X-Caller": "", "X-Forwarded-For": "", "X-Forwarded-Host": "", "OpenAI-Organization": "",
		"Anthropic-Beta": "tools", "Anthropic-Version": "2023-06-01", "Traceparent": "00-1-2-01", "Cache-Control": "no-store",
		"X-Team": "search/default", "OpenAI-Project": "proj",
	} {
		if sent := a.seen()[0].Header.Get(name); sent != want {
			t.Errorf("the target got %s: %q, want %q", name, sent, want)
		}
	}
}

func TestAKeyFileIsRereadWhenItRotates(t *testing.T) {
	path := writeFile(t, filepath.Join(t.TempDir(), "key"), "first-key\n")
	a := newTarget(t, answers(200, `{}`))
	p := startProxy(t, a.block("a", "api_key `{file."+path+"}`"))
	p.post(chatPath, plainBody)
	if got := a.seen()[0].Header.Get("Authorization"); got != "Bearer first-key" {
		t.Errorf("the first request had %q", got)
	}
	writeFile(t, path, "second-key\r\n")
	eventually(t, "the target gets the new key", func() bool {
		p.post(chatPath, plainBody)
		seen := a.seen()
		return seen[len(seen)-1].Header.Get("Authorization") == "Bearer second-key"
	})
}

func TestFailoverFromPlainHTTPToHTTP2OverTLS(t *testing.T) {
	secure := unstartedTarget(t, streams(wholeStream("secure")))
	secure.EnableHTTP2 = true
	secure.StartTLS()
	trust := writeFile(t, filepath.Join(t.TempDir(), "ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw})))
	p := startProxy(t, targetBlock("a", deadURL()), secure.block("untrusted", "tier 1"),
		secure.block("trusted", "tier 2", "transport http {\ntls_trust_pool file `"+trust+"`\n}"))
	p.chat().from("trusted", 3).is(wholeStream("secure"))
	if got := secure.seen()[0]; got.ProtoMajor != 2 || got.Host != secure.Listener.Addr().String() {
		t.Errorf("the target was reached over %s as %s", got.Proto, got.Host)
	}
}

package pipeline_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// opsLogin is the block of a basic_auth whose user ops has the password pw.
const opsLogin = " {\nops $2a$04$AzhSxzs.zs/sfZw3YeoXfO6HnD8E6nC0maa.kFJX/Kt1kl.GPaCT6\n}\n"

func TestCallersKeysReachNoLogOfCaddys(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	auth := newTarget(t, answers(http.StatusOK, ""))
	accessLog := filepath.Join(t.TempDir(), "access")
	front := "forward_auth " + auth.Listener.Addr().String() + " {\nuri /check\n}\nuri strip_prefix /api\nbasic_auth /private" + opsLogin +
		"error /broken 500\nrespond /plain hi\nabort /gone\nllm_proxy /v1/*\n"
	app := a.block("a") + "client_key_header X-Tenant-Key\n" + tenantBlock("acme")
	p := startSite(t, "log\n"+front, noProbes+app)
	keys := []string{"X-Api-Key", "first-secret", "Api-Key", "second-secret", "X-Tenant-Key", "acme-secret", "X-Shown", "harmless"}
	calls := func() {
		p.post("/api"+chatPath, streamBody, keys...).from("a", 1)
		p.chat(keys[:4]...).fails(http.StatusUnauthorized, "invalid_api_key")
		for _, path := range []string{"/private", "/broken", "/plain", "/unrouted"} {
			p.post(path, "", keys...)
		}
		p.do(strings.Repeat("LONG", 10), chatPath, nil, keys...)
		if response, err := p.open(t.Context(), http.MethodPost, "/gone", nil, keys...); err == nil {
			t.Errorf("abort answered: %v", response.Body.Close())
		}
		p.ask(http.MethodPost, "/llm_failover/explain", streamBody, keys...).holds("tenant", "acme")
		p.ask(http.MethodPost, "/llm_failover/explain?typo", "", keys...)
		p.ask(http.MethodPost, "/llm_failover/explain", "", append(keys, "Origin", "null")...)
	}
	calls()
	// Caddy loads its apps in any order, and makes new loggers each time, for a rejected configuration too.
	for range 6 {
		p.reload("log {\noutput file `"+accessLog+"`\nformat console\n}\n"+front, app)
		calls()
	}
	if p.running.Reload(p.config("", "llm_proxy", targetBlock("a", a.URL, "api_key {env.LLM_TEST_UNSET}"))) == nil {
		t.Fatal("a configuration with an unset key was accepted")
	}
	calls()

	access, err := os.ReadFile(accessLog)
	if err != nil {
		t.Fatal(err)
	}
	redacted := make(map[string]bool)
	for line := range strings.Lines(p.log() + string(access)) {
		if strings.Contains(line, "-secret") {
			t.Fatalf("a key is in the log: %s", line)
		}
		for _, logger := range []string{`"http.log.access"`, "http.log.access.log0", "http.log.error", "admin.api", "http.handlers.rewrite", "http.handlers.reverse_proxy"} {
			redacted[logger] = redacted[logger] || strings.Contains(line, logger) && strings.Contains(line, "harmless") && strings.Contains(line, "X-Tenant-Key")
		}
	}
	if strings.Contains(fmt.Sprint(redacted), "false") {
		t.Errorf("some logs did not show the request at all: %v", redacted)
	}
}

func TestAKeyFileThatIsEmptiedOrDeletedRevokesItsKey(t *testing.T) {
	a, dir := newTarget(t, streams(wholeStream("a"))), t.TempDir()
	app := a.block("a")
	for _, name := range []string{"emptied", "deleted", "replaced"} {
		app += fmt.Sprintf("tenant %s {\nkey `{file.%s}`\n}\n", name, writeFile(t, filepath.Join(dir, name), name+"-secret"))
	}
	p := startProxy(t, app)
	p.chat(as("emptied")...).from("a", 1)
	p.chat(as("deleted")...).from("a", 1)
	writeFile(t, filepath.Join(dir, "emptied"), "")
	if err := os.Remove(filepath.Join(dir, "deleted")); err != nil {
		t.Fatal(err)
	}
	eventually(t, "both are logged, though neither calls", func() bool {
		if err := os.Rename(writeFile(t, filepath.Join(dir, "next"), "replaced-secret"), filepath.Join(dir, "replaced")); err != nil {
			t.Fatal(err)
		}
		if got := p.do(http.MethodGet, "/v1/models", nil, as("replaced")...); got.status != http.StatusOK {
			t.Fatalf("a key whose file is replaced atomically got %d", got.status)
		}
		return strings.Count(p.log(), "a tenant's key is revoked") == 2
	})
	p.chat(as("emptied")...).fails(http.StatusUnauthorized, "invalid_api_key")
	p.chat(as("deleted")...).fails(http.StatusUnauthorized, "invalid_api_key")
	writeFile(t, filepath.Join(dir, "deleted"), "deleted-secret")
	eventually(t, "the key is back", func() bool { return p.chat(as("deleted")...).status == http.StatusOK })
}

func TestRemovingTheLastKeyLetsNobodyIn(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startProxy(t, a.block("a", "api_key provider-key"), tenantBlock("acme"))
	p.chat(as("acme")...).from("a", 1)
	p.reload("llm_proxy", a.block("a", "api_key provider-key"), "tenant acme")
	for _, header := range [][]string{nil, as("acme"), as("stranger")} {
		p.chat(header...).fails(http.StatusUnauthorized, "invalid_api_key")
		p.do(http.MethodGet, "/v1/models", nil, header...).fails(http.StatusUnauthorized, "invalid_api_key")
	}
	wantRequests(t, a, 1)
}

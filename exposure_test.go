package llmfailover_test

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
)

// These configurations name open addresses, so they are validated, or loaded only to be refused.

const (
	keyedTarget = "target a http://127.0.0.1:1/v1 {\nmodel m\napi_key SECRET\n}\n"
	login       = " {\nops $2a$04$5fXgx/pgv8RUREViwaH76etB3i7kkGiOycFrVOTqLzUcIFV/TKapS\n}\n"
	askAuth     = " 127.0.0.1:1 {\nuri /check\n"
)

func exposureCaddyfile(global, app, sites string) string {
	return fmt.Sprintf("{\nadmin off\npersist_config off\nauto_https disable_certs\n%s\nllm_failover {\n%s\n}\n}\n%s\n", global, app, sites)
}

// wantExposure validates twice over, since Caddy loads its apps in any order.
func wantExposure(t *testing.T, text string, open bool) {
	t.Helper()
	for range 2 {
		err := validateJSON(t, mustAdapt(t, text))
		if open != (err != nil) || open && (!strings.Contains(err.Error(), "allow_anonymous") || strings.Contains(err.Error(), "SECRET")) {
			t.Fatalf("refusal wanted: %t, got %v, for\n%s", open, err, text)
		}
	}
}

func TestAHandlerThatStrangersCanReachIsRefused(t *testing.T) {
	const open, closed = true, false
	// In each site, IT stands for llm_proxy and then for llm_status.
	for name, tc := range map[string]struct {
		site string
		want bool
	}{
		"nothing":                 {"IT", open},
		"loopback":                {"bind 127.0.0.1 [::1] localhost\nIT", closed},
		"a socket":                {"bind unix//tmp/llm.sock\nIT", closed},
		"loopback and more":       {"bind 127.0.0.1 10.0.0.5\nIT", open},
		"allowed":                 {"IT {\nallow_anonymous\n}", closed},
		"only one allowed":        {"handle /v1/a* {\nIT {\nallow_anonymous\n}\n}\nIT", open},
		"basic_auth":              {"IT\nbasic_auth" + login, closed},
		"basic_auth outside":      {"basic_auth" + login + "handle_path /api/* {\nIT\n}", closed},
		"basic_auth inside":       {"handle_path /api/* {\nbasic_auth" + login + "IT\n}", closed},
		"basic_auth afterwards":   {"route {\nIT\nbasic_auth" + login + "}", open},
		"basic_auth elsewhere":    {"basic_auth /admin/*" + login + "IT", open},
		"basic_auth next door":    {"handle /admin/* {\nbasic_auth" + login + "}\nhandle {\nIT\n}", open},
		"a wider path":            {"basic_auth /v1/*" + login + "IT /v1/chat/*", closed},
		"a narrower path":         {"basic_auth /v1/chat/*" + login + "IT /v1/*", open},
		"one of two paths":        {"@two path /v1/a /v1/b\nbasic_auth /v1/a" + login + "IT @two", open},
		"the path, then stripped": {"basic_auth /api/*" + login + "handle_path /api/* {\nIT\n}", closed},
		"the path, but rewritten": {"route {\nbasic_auth /v1/*" + login + "uri strip_prefix /x\nIT /v1/*\n}", open},
		"a rewrite further in":    {"basic_auth /v1/*" + login + "handle_path /x/* {\nIT /v1/*\n}", open},
		"a rewrite next door":     {"basic_auth /v1/*" + login + "handle_path /static/* {\nfile_server\n}\nhandle /v1/* {\nIT\n}", closed},
		"some callers only":       {"@far not remote_ip 10.0.0.0/8\nbasic_auth @far" + login + "IT", open},
		"one method only":         {"@post method POST\nbasic_auth @post" + login + "IT", open},
		"all but preflights":      {"@real not method OPTIONS\nbasic_auth @real" + login + "IT", closed},
		"all but GET":             {"@real not method OPTIONS GET\nbasic_auth @real" + login + "IT", open},
		"a handle that may lose":  {"handle /v1/a {\nheader A b\n}\nhandle {\nbasic_auth" + login + "}\nIT", open},
		"after a failed login":    {"basic_auth" + login + "handle_errors {\nIT\n}", open},
		"forward_auth":            {"forward_auth" + askAuth + "copy_headers X-User\n}\nIT", closed},
		"forward_auth elsewhere":  {"forward_auth /admin/*" + askAuth + "}\nIT", open},
		"forward_auth redirects":  {"forward_auth" + askAuth + "@no status 401\nhandle_response @no {\nredir * /login\n}\n}\nIT", closed},
		"forward_auth only notes": {"forward_auth" + askAuth + "@no status 401\nhandle_response @no {\nrequest_header X-Guest 1\n}\n}\nIT", open},
		"a plain proxy":           {"route {\nreverse_proxy /other 127.0.0.1:1\nIT\n}", open},
		"inside a proxy's answer": {"reverse_proxy 127.0.0.1:1 {\nhandle_response {\nIT\n}\n}", open},
	} {
		for _, directive := range []string{"llm_proxy", "llm_status"} {
			// Caddy nests the routes of a site that names its host.
			for _, address := range []string{":8080", "http://llm.test:8080"} {
				t.Run(name+"/"+directive+address, func(t *testing.T) {
					wantExposure(t, exposureCaddyfile("", keyedTarget, address+" {\n"+strings.ReplaceAll(tc.site, "IT", directive)+"\n}"), tc.want)
				})
			}
		}
	}
}

func TestAuthenticationCountsOnlyForWhatItCovers(t *testing.T) {
	for sites, open := range map[string]bool{
		"localhost:8080 {\nllm_proxy\n}":                                                                                  true,
		":8080 {\nforward_auth /v1/*" + askAuth + "}\nllm_proxy\n}":                                                       false,
		":8080 {\nbasic_auth /v1/*" + login + "llm_proxy\n}":                                                              false,
		":8080 {\nbasic_auth /v1/*" + login + "llm_status\n}":                                                             true,
		"http://a.test {\nbasic_auth" + login + "llm_proxy\n}\nhttp://b.test {\nllm_proxy\n}":                             true,
		":8080 {\nbind 127.0.0.1\nllm_proxy\n}\n:8081 {\nllm_proxy\n}":                                                    true,
		"&(llm) {\nroute {\nllm_proxy\n}\n}\n:8080 {\nbasic_auth" + login + "invoke llm\n}":                               false,
		"&(llm) {\nroute {\nllm_proxy\n}\n}\n:8080 {\ninvoke /v1/a llm\nroute {\nbasic_auth" + login + "invoke llm\n}\n}": true,
		"&(guard) {\nbasic_auth" + login + "}\n:8080 {\ninvoke guard\nllm_proxy\n}":                                       false,
	} {
		wantExposure(t, exposureCaddyfile("", keyedTarget, sites), open)
	}
}

func TestOnlyARequiredAndTrustedCertificateIdentifies(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	authority := filepath.Join(t.TempDir(), "ca.pem")
	writeFixture(t, authority, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	trust := "trust_pool file `" + authority + "`\n"
	site := func(address, clientAuth, body string) string {
		return address + " {\ntls {\nclient_auth {\n" + clientAuth + "}\n}\n" + body + "\n}\n"
	}
	for _, tc := range []struct {
		global, sites string
		open          bool
	}{
		{"", site("a.test", trust, "llm_proxy\nllm_status /status"), false},
		{"", site("*.a.test", trust+"mode require_and_verify\n", "llm_proxy") + "b.test {\nrespond hi\n}", false},
		{"", site(":8443", trust, "llm_proxy"), false},
		{"", site("a.test", trust+"mode verify_if_given\n", "llm_proxy"), true},
		{"", site("a.test", "mode require\n", "llm_proxy"), true},
		{"", site("a.test", "mode require_and_verify\n", "llm_proxy"), true},
		{"", site("a.test", trust, "respond hi") + "b.test {\nllm_proxy\n}", true},
		{"", site("a.test", trust, "llm_proxy") + "http://a.test {\nllm_proxy\n}", true},
		{"servers {\nstrict_sni_host insecure_off\n}", site("a.test", trust, "llm_proxy") + "b.test {\nrespond hi\n}", true},
	} {
		wantExposure(t, exposureCaddyfile(tc.global, keyedTarget, tc.sites), tc.open)
	}
}

func TestWhatCountsAsAProvidersKey(t *testing.T) {
	for target, open := range map[string]bool{
		"/v1 {":                                 false,
		"/v1 {\napi_key passthrough":            false,
		"/v1?api-version=1 {\nheader Host x":    false,
		"/v1 {\nheader Authorization SECRET":    true,
		"/v1 {\nheader X-Gateway-Pass SECRET":   true,
		"/v1?code=SECRET {":                     true,
		"/v1 {\napi_key SECRET\nuse_on failure": true,
	} {
		wantExposure(t, exposureCaddyfile("", "target a http://127.0.0.1:1"+target+"\nmodel m\n}", ":8080 {\nllm_proxy\n}"), open)
	}
}

func TestTenantsCloseTheProxyButNotTheStatusPage(t *testing.T) {
	for _, tenant := range []string{"tenant acme {\nkey k\n}", "tenant acme"} {
		wantExposure(t, exposureCaddyfile("", keyedTarget+tenant, ":8080 {\nllm_proxy\n}"), false)
		wantExposure(t, exposureCaddyfile("", keyedTarget+tenant, ":8080 {\nllm_proxy\nllm_status /status\n}"), true)
	}
}

func TestAnOpenProxyInJSONIsRefusedAtLoad(t *testing.T) {
	const config = `{"admin":{"disabled":true,"config":{"persist":false}},"apps":{
		"llm_failover":{"targets":{"a":{"url":"http://127.0.0.1:1/v1","api_key":"SECRET","models":[{"name":"m"}]}}},
		"http":{"servers":{"s":{"listen":[":0"],"routes":[{"handle":[%s{"handler":"llm_failover"},{"handler":"reverse_proxy",
		"dynamic_upstreams":{"source":"llm_failover"},"load_balancing":{"selection_policy":{"policy":"llm_failover"}},"transport":{"protocol":"llm_failover"}}]}]}}}}}`
	const authentication = `{"handler":"authentication","providers":{"http_basic":{}}}`
	if err := validateJSON(t, fmt.Appendf(nil, config, authentication+",")); err != nil {
		t.Errorf("behind authentication: %v", err)
	}
	forgiving := `{"handler":"subroute","routes":[{"handle":[` + authentication + `]}],"errors":{"routes":[{"handle":[{"handler":"vars"}]}]}},`
	for _, front := range []string{"", forgiving} {
		if validateJSON(t, fmt.Appendf(nil, config, front)) == nil {
			t.Fatalf("valid behind %q", front)
		}
		err := caddy.Load(fmt.Appendf(nil, config, front), true)
		for _, way := range []string{"target a", ":0", "tenant", "basic_auth", "bind 127.0.0.1", "allow_anonymous"} {
			if err == nil || !strings.Contains(err.Error(), way) {
				t.Errorf("the refusal does not name %s: %v", way, err)
			}
		}
	}
}

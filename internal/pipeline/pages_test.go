package pipeline_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

// opsPassword logs in as the user of opsLogin.
const opsPassword = "Basic b3BzOnB3"

// under calls the proxy's own address with another name as the Host.
func (p *proxy) under(host, method, path string, header ...string) reply {
	p.t.Helper()
	request, err := http.NewRequestWithContext(p.t.Context(), method, p.url+path, strings.NewReader(streamBody))
	if err != nil {
		p.t.Fatal(err)
	}
	request.Host = host
	for i := 0; i < len(header); i += 2 {
		request.Header.Add(header[i], header[i+1])
	}
	response, err := p.client.Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		p.t.Fatal(err)
	}
	return reply{p.t, response.StatusCode, response.Header, string(text)}
}

func inBrowser(header ...string) []string {
	return append(header, "User-Agent", "Mozilla/5.0", "Accept-Language", "en", "Content-Type", "text/plain")
}

func TestOtherSitesPagesCannotSpendTheKeys(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	p := startSite(t, "llm_status /status\nllm_proxy", noProbes+a.block("a", "api_key provider-key"))
	for _, origin := range []string{
		"https://other.test", "null", "http://localhost.other.test", "http://127.0.0.1.other.test", "http://10.0.0.9", "chrome-extension://localhost", "%",
	} {
		p.chat(inBrowser("Origin", origin)...).fails(http.StatusForbidden, "origin_forbidden").has("Access-Control-Allow-Origin", "")
		p.chat("Origin", origin, "Authorization", "Bearer any").fails(http.StatusForbidden, "origin_forbidden")
		p.do(http.MethodOptions, chatPath, nil, "Origin", origin, "Access-Control-Request-Method", "POST").fails(http.StatusForbidden, "origin_forbidden")
	}
	const rebound = "rebound.test:8080"
	p.under(rebound, http.MethodPost, chatPath, "Origin", "http://"+rebound).fails(http.StatusForbidden, "origin_forbidden")
	p.under(rebound, http.MethodGet, "/v1/models", inBrowser()...).fails(http.StatusForbidden, "origin_forbidden")
	if got := p.under(rebound, http.MethodGet, "/status?format=json", inBrowser()...); got.status != http.StatusForbidden {
		t.Errorf("the status page answered a rebound name with %d", got.status)
	}
	wantRequests(t, a, 0)

	for _, origin := range []string{"http://localhost:3000", "https://[::1]", p.url} {
		p.chat(inBrowser("Origin", origin)...).from("a", 1)
	}
	p.under("10.0.0.5:8080", http.MethodPost, chatPath, inBrowser("Origin", "http://10.0.0.5:8080")...).from("a", 1)
	p.under("chat.test", http.MethodPost, chatPath, inBrowser("Origin", "https://chat.test")...).from("a", 1)
	for _, program := range [][]string{
		{"Content-Type", "application/x-www-form-urlencoded", "User-Agent", "curl/8"},
		{"Sec-Fetch-Mode", "cors", "Accept-Language", "*", "User-Agent", "OpenAI/JS 5"},
		{"User-Agent", "Mozilla/5.0 (Windows NT 10.0) PowerShell/7"},
	} {
		p.under("host.docker.internal:8080", http.MethodPost, chatPath, program...).from("a", 1)
		p.under("host.docker.internal:8080", http.MethodGet, "/v1/models", program...).holds("data.0.id", "m")
		p.under("host.docker.internal:8080", http.MethodGet, "/status?format=json", program...).holds("targets.0.name", "a")
	}
	p.under("localhost:8080", http.MethodGet, "/status?format=json", inBrowser()...).holds("targets.0.name", "a")
}

func TestASitesOwnPageMayCallWhereItsNameIsVouchedFor(t *testing.T) {
	a := newTarget(t, streams(wholeStream("a")))
	for name, site := range map[string]string{
		"a host that the routes name": "@own host chat.test\nllm_proxy @own",
		"a login":                     "basic_auth" + opsLogin + "llm_proxy",
	} {
		t.Run(name, func(t *testing.T) {
			p := startSite(t, site, noProbes+a.block("a"))
			p.under("chat.test", http.MethodPost, chatPath, inBrowser("Origin", "http://chat.test", "Authorization", opsPassword)...).from("a", 1)
			// The browser adds the login to any page's request.
			p.under("chat.test", http.MethodPost, chatPath, inBrowser("Origin", "http://other.test", "Authorization", opsPassword)...).fails(http.StatusForbidden, "origin_forbidden")
		})
	}
}

func TestOnlyAKeyExcusesAForeignPage(t *testing.T) {
	a, foreign := newTarget(t, streams(wholeStream("a"))), []string{"Origin", "https://other.test"}
	p := startProxy(t, a.block("a"), tenantBlock("ops"))
	p.chat(as("ops", foreign...)...).from("a", 1)
	p.chat(foreign...).fails(http.StatusUnauthorized, "invalid_api_key")
	p.reload("llm_proxy", a.block("a", "api_key passthrough"))
	p.chat(as("own", foreign...)...).from("a", 1)
	p.reload("basic_auth /v1/chat/*"+opsLogin+"llm_proxy {\ntenant_from {http.auth.user.id}\n}", a.block("a"), tenantBlock("ops"))
	p.chat("Authorization", opsPassword).from("a", 1)
	p.chat(append(foreign, "Authorization", opsPassword)...).fails(http.StatusForbidden, "origin_forbidden")
}

func TestOriginsAdmitsPagesAndAnswersTheirPreflights(t *testing.T) {
	const page, site = "https://xn--bcher-kva.test", "llm_proxy {\norigins HTTPS://Bücher.test:443/ app://obsidian.md\n}"
	a := newTarget(t, answers(http.StatusOK, "{}", "Access-Control-Allow-Origin", "*"))
	p := startSite(t, site, noProbes+a.block("a"))
	preflight := func(origin string) reply {
		return p.do(http.MethodOptions, chatPath, nil, "Origin", origin, "Access-Control-Request-Method", "POST", "Access-Control-Request-Headers", "authorization,x-stainless-os")
	}
	got := p.post(chatPath, plainBody, "Origin", page).from("a", 1).has("Access-Control-Allow-Origin", page).has("Vary", "Origin")
	for name := range got.header {
		if strings.HasPrefix(name, "Llm-") && !strings.Contains(got.header.Get("Access-Control-Expose-Headers"), "LLM-"+name[len("Llm-"):]) {
			t.Errorf("%s is not exposed", name)
		}
	}
	p.post(chatPath, plainBody, "Origin", "app://obsidian.md").from("a", 1)
	p.post(chatPath, plainBody, "Origin", page+":8443").fails(http.StatusForbidden, "origin_forbidden").has("Access-Control-Allow-Origin", "")

	p.reload(site, a.block("a"), tenantBlock("acme"))
	if got := preflight(page).has("Access-Control-Allow-Origin", page).has("Access-Control-Allow-Headers", "authorization,x-stainless-os"); got.status != http.StatusNoContent {
		t.Errorf("the preflight got %d", got.status)
	}
	preflight("https://other.test").has("Access-Control-Allow-Origin", "")
	p.chat("Origin", page).fails(http.StatusUnauthorized, "invalid_api_key").has("Access-Control-Allow-Origin", page)
	wantRequests(t, a, 2)

	p.reload("llm_proxy {\norigins *\n}", a.block("a"))
	p.post(chatPath, plainBody, "Origin", "https://other.test").from("a", 1).has("Access-Control-Allow-Origin", "*").has("Access-Control-Allow-Credentials", "")
}

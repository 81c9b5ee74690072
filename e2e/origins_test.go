//go:build unix

package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
)

// The page at /blank stands for one that a stranger served before pointing their name at this address.
const originsCaddyfile = `{
	admin off
	persist_config off
	llm_failover {
		probe {
			when never
		}
		target a %[1]s/v1 {
			model m
		}
	}
}
http://:%[2]s {
	bind 127.0.0.1
	respond /blank "blank"
	llm_status /status
	llm_proxy {
		origins http://chat.test:%[2]s
	}
}
`

func TestABrowserReachesTheProxyOnlyFromAdmittedPages(t *testing.T) {
	b := newTab(t)
	var served atomic.Int32
	target := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		served.Add(1)
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"choices":[{"message":{"content":"hi"},"finish_reason":"stop"}]}`)
	}))
	defer target.Close()
	port, config := freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(config, fmt.Appendf(nil, originsCaddyfile, target.URL, port), 0o600))
	proxy := "http://127.0.0.1:" + port
	start(t, nil, caddy, "run", "--config", config).untilServing(t, proxy+"/blank")

	const (
		chat     = "/v1/chat/completions"
		post     = `method: "POST", body: '{"model":"m","messages":[]}'`
		likeASDK = post + `, headers: {"Content-Type": "application/json", "Authorization": "Bearer x", "X-Stainless-Os": "x"}`
	)
	for _, tc := range []struct{ page, url, options, want string }{
		{"other.test", proxy + chat, post + `, mode: "no-cors"`, "0"},
		{"other.test", proxy + chat, likeASDK, "TypeError"},
		{"rebound.test", chat, likeASDK, "403"},
		{"rebound.test", chat, post + `, referrerPolicy: "no-referrer"`, "403"},
		{"rebound.test", "/v1/models", "", "403"},
		{"rebound.test", "/status?format=json", `headers: {"Accept-Language": ""}`, "403"},
		{"chat.test", proxy + chat, likeASDK, "200 a"},
		{"localhost", chat, likeASDK, "200 a"},
	} {
		b.do(chromedp.Navigate("http://" + tc.page + ":" + port + "/blank"))
		before := served.Load()
		b.eval(fmt.Sprintf(`fetch(%q, {%s}).then(r => r.status + " " + (r.headers.get("LLM-Target") ?? ""), e => e.name).then(got => window.got = got)`, tc.url, tc.options))
		b.until("window.got")
		got := strings.TrimSpace(b.eval("window.got"))
		if spent := served.Load() > before; got != tc.want || spent != (tc.want == "200 a") {
			t.Errorf("%+v: got %q; the target was called: %t", tc, got, spent)
		}
	}
}

package pipeline_test

import (
	"net/http"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
)

func TestReadinessHeedsNeitherTargetsNorGuards(t *testing.T) {
	for name, site := range map[string]string{
		"before a guard": "llm_health /ready\nrespond /ready 401\nllm_proxy",
		"before handle":  "llm_health /ready\nhandle {\nllm_proxy\n}",
		"no matcher":     "llm_health\nllm_proxy",
	} {
		t.Run(name, func(t *testing.T) {
			running, err := embedded.Start(t.Context(), embedded.Config{
				Listen: "127.0.0.1:0", Quiet: true, Site: site,
				Global: "shutdown_delay 1ms\nllm_failover {\n" + noProbes + targetBlock("a", deadURL()) + "}",
			})
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = running.Stop() }()
			p := &proxy{t: t, url: running.URL(), client: &http.Client{Timeout: giveUp, Transport: &http.Transport{DisableKeepAlives: true}}}
			for range 5 {
				p.chat().fails(http.StatusBadGateway, "upstream_unreachable")
			}
			p.do(http.MethodGet, "/models", nil).holds("data.0.id", "m")
			for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodOptions} {
				if got := p.do(method, "/ready", nil); got.status != http.StatusOK {
					t.Errorf("%s got %d %s", method, got.status, got.body)
				}
			}
		})
	}
}

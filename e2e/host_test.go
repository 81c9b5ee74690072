//go:build unix

package e2e

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
)

const hostCaddyfile = `{
	admin 127.0.0.1:%s
	persist_config off
	%s
	llm_failover {
		probe {
			when never
		}
		%s
	}
}

http://:%s {
	bind 127.0.0.1
	llm_proxy
}
`

// startHost runs Caddy with some global options and some of the plugin's. It also returns the Caddyfile's path.
func startHost(t *testing.T, global, app string) (host *instance, config string) {
	t.Helper()
	admin, port, config := freePort(t), freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(config, fmt.Appendf(nil, hostCaddyfile, admin, global, app, port), 0o600))
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	host = &instance{start(t, nil, caddy, "run", "--config", config), client, "http://127.0.0.1:" + port, "http://127.0.0.1:" + admin}
	host.untilServing(t, host.origin+"/v1/models")
	return host, config
}

// reload loads a Caddyfile, even one that is unchanged.
func (i *instance) reload(t *testing.T, config string) {
	t.Helper()
	text, err := os.ReadFile(config)
	must(t, err)
	request, err := http.NewRequestWithContext(bounded(t), http.MethodPost, i.admin+"/load", bytes.NewReader(text))
	must(t, err)
	request.Header = http.Header{"Content-Type": {"text/caddyfile"}, "Cache-Control": {"must-revalidate"}}
	response, err := i.client.Do(request)
	must(t, err)
	must(t, response.Body.Close())
}

package llmfailover

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// halfWired refuses a long form that lacks a part: it would send keys with no policy, or policy with no proxy.
func halfWired(missing string) error {
	return fmt.Errorf("%s: use llm_proxy, or write llm_failover and then, in the same block, a reverse_proxy with `dynamic llm_failover`, `lb_policy llm_failover` and `transport llm_failover`", missing)
}

func serverOf(ctx caddy.Context) *caddyhttp.Server {
	server, _ := ctx.Value(caddyhttp.ServerCtxKey).(*caddyhttp.Server)
	return server
}

// checkProxyFollows looks for our transport in the routes that the server has yet to load.
func checkProxyFollows(server *caddyhttp.Server) error {
	if server == nil {
		return errors.New("llm_failover works only among the routes of an HTTP server")
	}
	unloaded, err := json.Marshal(server)
	if err != nil {
		return err
	}
	if !bytes.Contains(unloaded, []byte(`"protocol":"llm_failover"`)) {
		return halfWired("no reverse_proxy with `transport llm_failover` follows the llm_failover handler")
	}
	return nil
}

func enclosingProxy(ctx caddy.Context) (*reverseproxy.Handler, error) {
	for _, module := range slices.Backward(ctx.Modules()) {
		if proxy, ok := module.(*reverseproxy.Handler); ok {
			return proxy, nil
		}
	}
	return nil, halfWired("this module works only inside reverse_proxy")
}

// checkTransportIsOurs relies on reverse_proxy loading its transport first.
func checkTransportIsOurs(ctx caddy.Context) error {
	proxy, err := enclosingProxy(ctx)
	if err != nil {
		return err
	}
	if _, ours := proxy.Transport.(*transport); !ours {
		return halfWired("reverse_proxy lacks `transport llm_failover`")
	}
	return nil
}

// checkWiring refuses the settings of the enclosing reverse_proxy that would defeat the race.
func checkWiring(ctx caddy.Context, app *App) (*reverseproxy.Handler, error) {
	proxy, err := enclosingProxy(ctx)
	if err != nil {
		return nil, err
	}
	balancing := proxy.LoadBalancing
	switch {
	case app.latest[serverOf(ctx)] == nil:
		return nil, halfWired("no llm_failover handler comes before this reverse_proxy")
	case gjson.GetBytes(proxy.DynamicUpstreamsRaw, "source").Str != "llm_failover":
		return nil, halfWired("reverse_proxy lacks `dynamic llm_failover`")
	case balancing == nil || gjson.GetBytes(balancing.SelectionPolicyRaw, "policy").Str != "llm_failover":
		return nil, halfWired("reverse_proxy lacks `lb_policy llm_failover`")
	case balancing.Retries != 0 || balancing.TryDuration != 0 || len(balancing.RetryMatchRaw) > 0:
		return nil, errors.New("remove lb_retries, lb_try_duration and lb_retry_match: llm_failover makes the retries, up to a class's max_attempts")
	case proxy.ResponseBuffers != 0:
		return nil, errors.New("remove response_buffers: it would hold streams back")
	case len(proxy.Upstreams) > 0:
		return nil, errors.New("remove the static upstreams: list each as a target in the llm_failover global option")
	case proxy.HealthChecks != nil && proxy.HealthChecks.Active != nil:
		return nil, errors.New("remove the active health checks: they do not cover dynamic upstreams, and llm_failover probes its targets itself")
	case proxy.Rewrite != nil:
		return nil, errors.New("remove method and rewrite: the path comes from the target's URL and the API")
	case proxy.Headers != nil && proxy.Headers.Request != nil:
		return proxy, config.CheckHeaderUp(proxy.Headers.Request)
	}
	return proxy, nil
}

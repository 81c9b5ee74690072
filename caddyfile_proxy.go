package llmfailover

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// parseProxyDirective expands llm_proxy into the llm_failover handler and a reverse_proxy wired to it.
func parseProxyDirective(h httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
	p, err := newRouteParser(h)
	if err != nil {
		return nil, err
	}
	stockOptions := []blockOption{
		{usage: "header_up FIELD [VALUE] [REPLACEMENT]", repeats: true, private: true, parse: p.checkHeaderUp},
		{usage: "header_down FIELD [VALUE] [REPLACEMENT]", repeats: true, private: true},
		{usage: "flush_interval DURATION", parse: checkFlushInterval},
		{usage: "handle_response [MATCHER]", repeats: true, nests: true},
	}
	var stock []statement
	for _, s := range p.directive.block {
		if reason := refusedProxyOption(s.name); reason != "" {
			return nil, s.errorf("llm_proxy does not take %s: %s", s.name, reason)
		}
		if isResponseMatcher(s) || slices.ContainsFunc(stockOptions, s.is) {
			stock = append(stock, s)
		}
	}
	named := p.directive
	named.block = slices.DeleteFunc(slices.Clone(named.block), isResponseMatcher)
	if err := p.parse(named, stockOptions...); err != nil {
		return nil, err
	}

	proxy, err := p.reverseProxy(stock...)
	if err != nil {
		return nil, err
	}
	proxy.DynamicUpstreamsRaw = ownModuleJSON("source")
	proxy.LoadBalancing = &reverseproxy.LoadBalancing{SelectionPolicyRaw: ownModuleJSON("policy")}
	proxy.TransportRaw = ownModuleJSON("protocol")
	return p.emit(caddyconfig.JSONModuleObject(proxy, "handler", "reverse_proxy", nil)), nil
}

func ownModuleJSON(inlineKey string) json.RawMessage {
	return caddyconfig.JSONModuleObject(struct{}{}, inlineKey, caddyfileName, nil)
}

func isResponseMatcher(s statement) bool { return strings.HasPrefix(s.name, "@") }

func (p *routeParser) checkHeaderUp(s statement, _ place) error {
	alone, err := p.reverseProxy(s)
	if err != nil {
		return err
	}
	if err := config.CheckHeaderUp(alone.Headers.Request); err != nil {
		return s.errorf("%w", err)
	}
	return nil
}

func checkFlushInterval(s statement, _ place) error {
	// reverse_proxy would take it for nanoseconds.
	if number, err := strconv.Atoi(s.args[0]); err == nil && number > 0 {
		return s.errorf("flush_interval is %[1]d, which has no unit; write %[1]dms, or -1 to flush at once", number)
	}
	return nil
}

// reverseProxy has the stock parser read the statements as if they were the directive's whole block.
// They must be in the order written, as it finds the ends of lines by their numbers.
func (p *routeParser) reverseProxy(statements ...statement) (*reverseproxy.Handler, error) {
	proxy := new(reverseproxy.Handler)
	if len(statements) == 0 {
		return proxy, nil
	}
	all := p.directive.tokens
	tokens := []caddyfile.Token{all[0], all[1+len(p.directive.args)]}
	for _, s := range statements {
		tokens = append(tokens, s.tokens...)
	}
	tokens = append(tokens, all[len(all)-1])
	if err := proxy.UnmarshalCaddyfile(caddyfile.NewDispenser(tokens)); err != nil {
		return nil, err
	}
	return proxy, proxy.FinalizeUnmarshalCaddyfile(p.helper)
}

// refusedProxyOption says why an option of reverse_proxy has no place in llm_proxy, or returns "".
func refusedProxyOption(name string) string {
	is := func(names ...string) bool { return slices.Contains(names, name) }
	switch {
	case is("to", "dynamic"):
		return "its upstreams are the targets; add a target to the global llm_failover block"
	case is("lb_policy"):
		return "it chooses by objective; set tier and weight on the targets"
	case strings.HasPrefix(name, "lb_"):
		return "it makes its own retries; set max_attempts on the class"
	case strings.HasPrefix(name, "health_"):
		return "it probes with real inference; set probe or depends_on on the target"
	case is("unhealthy_request_count"):
		return "it counts requests per target; set capacity on the target"
	case is("max_fails", "fail_duration") || strings.HasPrefix(name, "unhealthy_"):
		return "it judges targets by the class's objectives; set those and hysteresis"
	case is("transport"):
		return "each target has its own; put transport http in the target"
	case is("request_buffers"):
		return "it already holds the request; set max_body in the global llm_failover block"
	case is("response_buffers"):
		return "buffering would hold back tokens; remove it"
	case is("stream_timeout", "stream_close_delay", "stream_buffer_size"):
		return "that option is for WebSockets, which are not proxied; set timeout or stall_timeout on the class"
	case is("method", "rewrite"):
		return "the API and the target's URL decide the method and path; change the target's URL"
	case is("trusted_proxies"):
		return "client addresses are never sent to a target; remove it"
	case is("replace_status"):
		return "SDKs act on the status; use handle_response if it must change"
	case is("verbose_logs", "proxy_status_name"):
		return "it is available in the long form, llm_failover followed by reverse_proxy"
	}
	return ""
}

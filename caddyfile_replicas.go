package llmfailover

import (
	"fmt"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// replicasOption takes a list, which may go on over several lines, or one source in the syntax of reverse_proxy's `dynamic`.
func replicasOption(field **config.ReplicaOptions) blockOption {
	return blockOption{usage: "replicas ADDRESS...", repeats: true, nests: true, parse: func(s statement, at place) error {
		kind := s.args[0]
		isSource := kind == "a" || kind == "srv"
		if *field == nil {
			*field = new(config.ReplicaOptions)
		} else if isSource || (*field).Addresses == nil {
			return s.errorf("replicas is already set; keep either lists of addresses, or one source")
		}
		o := *field
		var source caddyfile.Unmarshaler
		switch {
		case kind == "a":
			o.A = new(reverseproxy.AUpstreams)
			source = o.A
		case kind == "srv":
			o.SRV = new(reverseproxy.SRVUpstreams)
			source = o.SRV
		case s.hasBlock:
			return s.errorf("a list of replicas takes no block; write: replicas ADDRESS..., replicas a NAME PORT, or replicas srv NAME")
		default:
			return appendWords(&o.Addresses)(s, at.mark(s, "addresses"))
		}
		if err := source.UnmarshalCaddyfile(caddyfile.NewDispenser(s.tokens[1:])); err != nil {
			return fmt.Errorf("replicas %[1]s takes the arguments and options of reverse_proxy's dynamic %[1]s: %w", kind, err)
		}
		return nil
	}}
}

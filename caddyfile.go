package llmfailover

import (
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
)

// caddyfileName names the global option, the long form's directive, and each module in JSON.
const caddyfileName = "llm_failover"

func registerCaddyfile() {
	httpcaddyfile.RegisterGlobalOption(caddyfileName, parseGlobalOption)

	httpcaddyfile.RegisterDirective("llm_proxy", parseProxyDirective)
	httpcaddyfile.RegisterDirectiveOrder("llm_proxy", httpcaddyfile.Before, "reverse_proxy")

	httpcaddyfile.RegisterDirective(caddyfileName, parseFailoverDirective)
	httpcaddyfile.RegisterDirectiveOrder(caddyfileName, httpcaddyfile.Before, "reverse_proxy")

	// After all that can guard it (basic_auth, forward_auth, route, abort, error, respond), and before llm_proxy.
	httpcaddyfile.RegisterHandlerDirective("llm_status", parseStatusDirective)
	httpcaddyfile.RegisterDirectiveOrder("llm_status", httpcaddyfile.After, "respond")

	// Before redirects, authentication and handle blocks, none of which a load balancer's check could pass.
	httpcaddyfile.RegisterHandlerDirective("llm_health", parseHealthDirective)
	httpcaddyfile.RegisterDirectiveOrder("llm_health", httpcaddyfile.Before, "redir")
}

// Command caddy is the standard Caddy distribution with the llm_failover plugin.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/caddyllmfailover/caddy-llm-failover"
)

func main() {
	caddycmd.Main()
}

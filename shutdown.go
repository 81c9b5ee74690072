package llmfailover

import (
	"context"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
)

// interruptAtExit has the requests that outlast the grace period end in an error, where Caddy
// would cut them. A reload's grace period cuts none, so it needs nothing.
func interruptAtExit(server *caddyhttp.Server) {
	// This runs while the store and the logs are still open.
	server.RegisterOnStop(func(context.Context) error {
		if caddy.Exiting() {
			process.underway.Interrupt()
		}
		return nil
	})
	interruptLast()
}

// interruptLast is for requests of an earlier configuration, when the last one has no handler of ours.
var interruptLast = sync.OnceFunc(func() {
	caddy.OnExit(func(context.Context) { process.underway.Interrupt() })
})

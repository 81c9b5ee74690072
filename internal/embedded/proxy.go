// Package embedded runs Caddy inside the current process from Caddyfile text,
// apart from any other Caddy on the machine: no admin endpoint but a private
// one, no saved config, no certificates, and all storage in a temporary directory.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"      // the adapter
	_ "github.com/caddyserver/caddy/v2/modules/caddyevents"            // needed by the HTTP app
	_ "github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy" // what every site here uses
	_ "github.com/caddyserver/caddy/v2/modules/filestorage"            // the temporary storage
	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// ErrCannotListen means that the address is taken, privileged or not this
// machine's.
var ErrCannotListen = errors.New("cannot listen")

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// running guards Caddy's config, of which a process has only one.
var running atomic.Bool

// Proxy is a running Caddy.
type Proxy struct {
	listen address
	// admin has port 0 when there is no admin endpoint.
	admin   address
	storage string
}

// Start returns once the proxy accepts connections. The caller must Stop it
// before starting another.
func Start(ctx context.Context, config Config) (*Proxy, error) {
	listen, err := parseListen(config.Listen)
	if err != nil {
		return nil, err
	}
	if listen.port, err = checkFree(ctx, listen); err != nil {
		return nil, err
	}
	p := &Proxy{listen: listen, admin: address{ip: loopback}}
	for config.Admin && (p.admin.port == 0 || p.admin.port == listen.port) {
		if p.admin.port, err = checkFree(ctx, address{ip: loopback}); err != nil {
			return nil, err
		}
	}
	if !running.CompareAndSwap(false, true) {
		return nil, errors.New("another embedded proxy is still running")
	}
	if p.storage, err = os.MkdirTemp("", "caddy-llm-failover-"); err != nil {
		return nil, errors.Join(fmt.Errorf("creating temporary storage: %w", err), p.release())
	}
	if err := p.Reload(config); err != nil {
		return nil, errors.Join(err, p.release())
	}
	return p, nil
}

// checkFree returns the port to use. Caddy cannot be left to notice a clash:
// it sets SO_REUSEPORT, and would silently share a port with another Caddy.
func checkFree(ctx context.Context, listen address) (port int, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, listen.network(), listen.String())
	if err != nil {
		if cause, ok := errors.AsType[*os.SyscallError](err); ok {
			err = cause.Err
		}
		return 0, fmt.Errorf("%w on %s: %w", ErrCannotListen, listen, err)
	}
	return listener.Addr().(*net.TCPAddr).Port, listener.Close()
}

// Reload replaces the configuration. The addresses stay as they were at the start.
func (p *Proxy) Reload(config Config) error {
	storage, err := Quote(p.storage)
	if err != nil {
		return fmt.Errorf("temporary directory: %w", err)
	}
	// The cleaner would write to the directory while Stop removes it.
	config.Global = "storage file_system " + storage + "\nstorage_clean_interval off\n" + config.Global

	configJSON, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(config.render(p.listen, p.admin)), nil)
	if err != nil {
		return fmt.Errorf("the generated Caddyfile was refused: %w", err)
	}
	if app := gjson.GetBytes(configJSON, "apps.llm_failover"); app.Exists() && !app.Get("store").Exists() {
		if configJSON, err = sjson.SetBytes(configJSON, "apps.llm_failover.store.file", filepath.Join(p.storage, "store.db")); err != nil {
			return err
		}
	}
	return caddy.Load(configJSON, true)
}

// AdminAddress is the host and port of the admin endpoint, if Config.Admin asked for one.
func (p *Proxy) AdminAddress() string { return p.admin.String() }

// URL returns the proxy's origin as a client on this machine would write it.
func (p *Proxy) URL() string {
	reachable := p.listen
	if !reachable.ip.IsValid() || reachable.ip.IsUnspecified() {
		reachable.ip = loopback
	}
	return "http://" + reachable.String()
}

// Stop unloads the config and removes the storage. Call it once.
func (p *Proxy) Stop() error {
	return errors.Join(caddy.Stop(), p.release())
}

// ExitOnSignal makes Ctrl-C and SIGTERM end the process as they end `caddy run`:
// once running requests have finished, which Stop does not wait for.
func (p *Proxy) ExitOnSignal() {
	caddy.OnExit(func(context.Context) { _ = p.release() })
	caddy.TrapSignals()
}

func (p *Proxy) release() error {
	defer running.Store(false)
	return os.RemoveAll(p.storage)
}

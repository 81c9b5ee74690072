package upstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

const (
	// idleConnections replaces the stock 32, which a shift over HTTP/1.1 would exhaust.
	idleConnections  = 1024
	handshakeTimeout = 10 * time.Second
	// Without pings, a black-holed HTTP/2 connection stays in the pool and takes every request.
	// Closing it cuts all its streams, so a short pause must not do that; backups cover the wait.
	pingAfter, pingTimeout = 2 * time.Second, 15 * time.Second
)

// pools keeps connections open across reloads.
var pools = caddy.NewUsagePool()

// pool is one target's connections.
type pool struct {
	transport *reverseproxy.HTTPTransport
	// fresh has the same settings, and dials for every request.
	fresh *reverseproxy.HTTPTransport
	// aside reaches gauges and dependencies on other origins.
	aside      *http.Transport
	open, busy atomic.Int64
	// replicas lives as long as the connections to them do.
	replicas replica.Ledger
}

// Destruct implements caddy.Destructor.
func (p *pool) Destruct() error {
	p.aside.CloseIdleConnections()
	return errors.Join(p.fresh.Cleanup(), p.transport.Cleanup())
}

type poolKey [sha256.Size]byte

func acquirePool(ctx caddy.Context, endpoint *config.Endpoint) (*pool, poolKey, error) {
	settings, err := json.Marshal(cmp.Or(endpoint.Transport, new(reverseproxy.HTTPTransport)))
	if err != nil {
		return nil, poolKey{}, err
	}
	key, err := keyOf(endpoint, settings)
	if err != nil {
		return nil, key, err
	}
	value, _, err := pools.LoadOrNew(key, func() (caddy.Destructor, error) { return newPool(ctx, settings) })
	if err != nil {
		return nil, key, err
	}
	return value.(*pool), key, nil
}

// keyOf covers the contents of certificate files, so that a reload picks up renewed ones.
func keyOf(endpoint *config.Endpoint, settings []byte) (poolKey, error) {
	identity := fmt.Appendf(nil, "%q %s %s %s", endpoint.Name, endpoint.URL.Scheme, endpoint.URL.Host, settings)
	tls := gjson.GetBytes(settings, "tls")
	for _, field := range []string{"client_certificate_file", "client_certificate_key_file", "root_ca_pem_files", "ca.pem_files"} {
		for _, path := range tls.Get(field).Array() {
			contents, err := os.ReadFile(path.Str)
			if err != nil {
				return poolKey{}, err
			}
			identity = append(identity, contents...)
		}
	}
	// Trust that lives in another app belongs to one configuration, so that pool is not shared.
	if provider := tls.Get("ca.provider").Str; provider != "" && provider != "file" && provider != "inline" || tls.Get("client_certificate_automate").Exists() {
		identity = append(identity, rand.Text()...)
	}
	return sha256.Sum256(identity), nil
}

func newPool(ctx caddy.Context, settings []byte) (*pool, error) {
	p := new(pool)
	var err error
	p.transport, err = p.provision(ctx, settings, true)
	if err != nil {
		return nil, err
	}
	p.fresh, err = p.provision(ctx, settings, false)
	if err != nil {
		return nil, errors.Join(err, p.transport.Cleanup())
	}
	inner := p.transport.Transport
	p.aside = &http.Transport{Proxy: inner.Proxy, IdleConnTimeout: inner.IdleConnTimeout}
	if inner.TLSClientConfig != nil {
		p.aside.TLSClientConfig = inner.TLSClientConfig.Clone()
		p.aside.TLSClientConfig.ServerName, p.aside.TLSClientConfig.NextProtos = "", nil
	}
	return p, nil
}

// provision makes a stock transport whose connections the pool counts.
func (p *pool) provision(ctx caddy.Context, settings []byte, keepsConnections bool) (*reverseproxy.HTTPTransport, error) {
	stock := new(reverseproxy.HTTPTransport)
	if err := json.Unmarshal(settings, stock); err != nil {
		return nil, err
	}
	stock.KeepAlive = cmp.Or(stock.KeepAlive, new(reverseproxy.KeepAlive))
	stock.KeepAlive.MaxIdleConnsPerHost = cmp.Or(stock.KeepAlive.MaxIdleConnsPerHost, idleConnections)
	if !keepsConnections {
		stock.KeepAlive.Enabled = new(false)
	}
	if err := stock.Provision(ctx); err != nil {
		return nil, err
	}
	inner := stock.Transport
	inner.HTTP2 = &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingTimeout}
	inner.TLSHandshakeTimeout = cmp.Or(inner.TLSHandshakeTimeout, handshakeTimeout)
	dial := inner.DialContext
	inner.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		p.open.Add(1)
		return &countedConn{Conn: conn, uncount: sync.OnceFunc(func() { p.open.Add(-1) })}, nil
	}
	return stock, nil
}

type countedConn struct {
	net.Conn
	uncount func()
}

// copyBuffers carry request bodies, for each of which net/http would allocate one.
var copyBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

// ReadFrom is how net/http writes a body over plain HTTP/1.1.
func (c *countedConn) ReadFrom(body io.Reader) (int64, error) {
	buffer := copyBuffers.Get().(*[128 << 10]byte)
	defer copyBuffers.Put(buffer)
	return io.CopyBuffer(struct{ io.Writer }{c.Conn}, body, buffer[:])
}

func (c *countedConn) Close() error {
	c.uncount()
	return c.Conn.Close()
}

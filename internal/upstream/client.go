// Package upstream talks to one target: it sends a call with the target's URL,
// key and headers, waits for the first real token, and relays the rest.
// It returns what it saw, and calls back into nothing.
package upstream

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/credential"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
)

// Client reaches one target. It is safe for concurrent use.
type Client struct {
	*config.Endpoint
	// Faults is nil unless the configuration enables injection. Set it before the first call.
	Faults *Faults
	// Replicas is nil unless the target has them.
	Replicas *Replicas

	pool    *pool
	poolKey poolKey
	// source is nil unless the target has credentials from its cloud.
	source        *credential.Source
	releaseSource func() error
	log           *zap.Logger
	// inURL holds the credentials in the URL's query.
	inURL secrets
	// warnings keeps an outage from flooding the log.
	warnings rate.Sometimes
}

// NewClient shares the connections of an earlier configuration with the same settings.
func NewClient(ctx caddy.Context, endpoint *config.Endpoint) (*Client, error) {
	p, key, err := acquirePool(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	c := &Client{Endpoint: endpoint, pool: p, poolKey: key, log: ctx.Logger(), warnings: rate.Sometimes{Interval: 10 * time.Second}}
	c.source, c.releaseSource = acquireSource(endpoint.Credentials)
	for name, values := range endpoint.URL.Query() {
		if namesCredential(name) {
			c.inURL = c.inURL.with(values[0])
		}
	}
	if endpoint.Replicas != nil {
		if c.Replicas, err = newReplicas(ctx, endpoint.Replicas, &p.replicas); err != nil {
			return nil, errors.Join(err, c.Close())
		}
	}
	return c, nil
}

// Close lets go of the connections and the credential. Calls under way still finish.
func (c *Client) Close() error {
	if c.Replicas != nil {
		c.Replicas.Close()
	}
	_, err := pools.Delete(c.poolKey)
	return errors.Join(err, c.releaseSource())
}

// Address is the target's host and port.
func (c *Client) Address() string {
	return net.JoinHostPort(c.URL.Hostname(), config.PortOf(c.URL))
}

// LogFailure says why an attempt failed: as a warning now and then, and
// otherwise at the debug level. A request's or a caller's own fault is no warning.
func (c *Client) LogFailure(message string, f *Failure, fields ...zap.Field) {
	if f == nil || f.Cancelled {
		return
	}
	level := zapcore.DebugLevel
	if !f.Cause.BlamesRequest() && !f.CallersOwn {
		c.warnings.Do(func() { level = zapcore.WarnLevel })
	}
	c.log.Log(level, message, append(fields, zap.String("target", c.Name), zap.Int("status", f.Status), zap.Error(f))...)
}

// addHeaders adds the target's own headers and key, and returns the secrets that a request then carries.
func (c *Client) addHeaders(header http.Header, callerKey CallerKey) secrets {
	sent := slices.Clip(c.inURL)
	for _, extra := range c.Headers {
		value := extra.Value.Value()
		header.Set(extra.Name, value)
		if namesCredential(extra.Name) {
			sent = sent.with(value)
		}
	}
	if name, key := c.key(callerKey); key != "" {
		sent = sent.with(key)
		if name == provider.Bearer {
			key = "Bearer " + key
		}
		header[name] = []string{key}
	}
	return sent
}

// newRequest addresses a path under the base URL. rawPath is its escaped form, or is empty for the usual one.
func (c *Client) newRequest(ctx context.Context, method, path, rawPath string, header http.Header) *http.Request {
	address := *c.URL
	if address.RawPath != "" || rawPath != "" {
		address.RawPath = address.EscapedPath() + cmp.Or(rawPath, path)
	}
	address.Path += path
	request := &http.Request{Method: method, URL: &address, Header: header, Host: header.Get("Host")}
	delete(header, "Host")
	if ctx.Value(caddy.ReplacerCtxKey) == nil {
		// The stock transport expects one when the TLS server name has a placeholder.
		ctx = context.WithValue(ctx, caddy.ReplacerCtxKey, caddy.NewReplacer())
	}
	return request.WithContext(ctx)
}

// key returns the key to send, if there is one, and the name of its header.
func (c *Client) key(callers CallerKey) (header, key string) {
	switch {
	case c.Passthrough && callers.Bearer && !c.AuthWritten && c.Provider.TakesAsBearer(callers.Value):
		return provider.Bearer, callers.Value
	case c.Passthrough:
		return c.AuthHeader, callers.Value
	case c.Key != nil:
		return c.AuthHeader, c.Key.Value()
	}
	return "", ""
}

// Package upstream talks to one target: it sends a call with the target's URL,
// key and headers, waits for the first real token, and relays the rest.
package upstream

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"golang.org/x/time/rate"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// Client reaches one target. It is safe for concurrent use.
type Client struct {
	*config.Endpoint
	pool    *pool
	poolKey poolKey
	log     *zap.Logger
	// warnings keeps an outage from flooding the log.
	warnings rate.Sometimes
}

// NewClient shares the connections of an earlier configuration with the same settings.
func NewClient(ctx caddy.Context, endpoint *config.Endpoint) (*Client, error) {
	p, key, err := acquirePool(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	return &Client{Endpoint: endpoint, pool: p, poolKey: key, log: ctx.Logger(), warnings: rate.Sometimes{Interval: 10 * time.Second}}, nil
}

// Close lets go of the connections. Calls under way still finish.
func (c *Client) Close() error {
	_, err := pools.Delete(c.poolKey)
	return err
}

// Address is the target's host and port.
func (c *Client) Address() string {
	port := c.URL.Port()
	if port == "" {
		if port = "80"; c.URL.Scheme == "https" {
			port = "443"
		}
	}
	return net.JoinHostPort(c.URL.Hostname(), port)
}

// LogFailure says why an attempt failed: as a warning now and then, and
// otherwise at the debug level. A request's own fault is no warning.
func (c *Client) LogFailure(message string, f *Failure, fields ...zap.Field) {
	if f == nil || f.Cancelled {
		return
	}
	level := zapcore.DebugLevel
	if f.Cause != wire.Rejected && f.Cause != wire.ContextTooLong {
		c.warnings.Do(func() { level = zapcore.WarnLevel })
	}
	c.log.Log(level, message, append(fields, zap.String("target", c.Name), zap.Int("status", f.Status), zap.Error(f))...)
}

// Call is one attempt's request.
type Call struct {
	Request *wire.Request
	// Attempt names the model, and is told of the connection and of rate limits.
	Attempt *admission.Attempt
	// Header is sent on, and belongs to the call.
	Header http.Header
	// Query is added to the target's own.
	Query string
	// StallTimeout bounds the silence in a stream.
	StallTimeout time.Duration
}

// Send returns once the answer has really begun, or has failed. The caller
// closes the answer's body.
func (c *Client) Send(ctx context.Context, call Call) (*Answer, *Failure) {
	ctx, cancel := context.WithCancelCause(ctx)
	x := &exchange{client: c, call: call, ctx: ctx, cancel: cancel}
	c.pool.busy.Add(1)
	answer, failure := x.open()
	if failure != nil {
		x.close()
	}
	return answer, failure
}

func (x *exchange) newRequest() *http.Request {
	api, pieces := x.call.Request.API, x.call.Request.WithModel(x.call.Attempt.Model())
	header := x.call.Header
	header["Content-Type"] = []string{"application/json"}
	// A compressed stream is held back by its compressor.
	header["Accept-Encoding"] = []string{"identity"}
	if api.Name == wire.Messages.Name && header.Get("Anthropic-Version") == "" {
		header.Set("Anthropic-Version", wire.AnthropicVersion)
	}
	ctx := httptrace.WithClientTrace(x.ctx, &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) {
		x.call.Attempt.Connected(info.Reused, time.Now())
	}})
	request, secrets := x.client.newRequest(ctx, http.MethodPost, api.Path, header)
	if x.secrets = secrets; x.call.Query != "" {
		request.URL.RawQuery = strings.TrimPrefix(request.URL.RawQuery+"&"+x.call.Query, "&")
	}
	request.GetBody = func() (io.ReadCloser, error) {
		readers := make([]io.Reader, len(pieces))
		for i, piece := range pieces {
			readers[i] = bytes.NewReader(piece)
		}
		if len(readers) == 1 {
			// net/http sends the headers and a body of this type in one write.
			return io.NopCloser(readers[0]), nil
		}
		return io.NopCloser(io.MultiReader(readers...)), nil
	}
	request.Body, _ = request.GetBody()
	for _, piece := range pieces {
		request.ContentLength += int64(len(piece))
	}
	return request
}

// newRequest addresses a path under the base URL, and returns the secrets that it carries.
func (c *Client) newRequest(ctx context.Context, method, path string, header http.Header) (*http.Request, secrets) {
	address := *c.URL
	if address.Path += path; address.RawPath != "" {
		address.RawPath += path
	}
	request := &http.Request{Method: method, URL: &address, Header: header}
	var sent secrets
	for _, extra := range c.Headers {
		value := extra.Value.Value()
		if extra.Name == "Host" {
			request.Host = value
			continue
		}
		if header.Set(extra.Name, value); namesCredential(extra.Name) {
			sent = sent.with(value)
		}
	}
	if c.Key != nil {
		key := c.Key.Value()
		if sent = sent.with(key); c.AuthHeader == "Authorization" {
			key = "Bearer " + key
		}
		header[c.AuthHeader] = []string{key}
	}
	if address.RawQuery != "" {
		for name, values := range address.Query() {
			if namesCredential(name) {
				sent = sent.with(values[0])
			}
		}
	}
	if ctx.Value(caddy.ReplacerCtxKey) == nil {
		// The stock transport expects one when the TLS server name has a placeholder.
		ctx = context.WithValue(ctx, caddy.ReplacerCtxKey, caddy.NewReplacer())
	}
	return request.WithContext(ctx), sent
}

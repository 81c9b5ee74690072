package upstream

import (
	"context"
	"net/http"
	"net/url"
)

// UserAgent marks the requests that the proxy makes by itself.
const UserAgent = "caddy-llm-failover"

// Touch makes a request that costs nothing and keeps its connection, through the pool of live traffic.
func (c *Client) Touch(ctx context.Context) (*http.Response, error) {
	return c.getOwn(c.newGet(ctx, "/models"))
}

// Get fetches a gauge or a dependency. The target's key goes only to the target's own origin.
func (c *Client) Get(ctx context.Context, address string) (*http.Response, error) {
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, err
	}
	request := c.newGet(ctx, "")
	request.URL = parsed
	if parsed.Scheme == c.URL.Scheme && parsed.Host == c.URL.Host {
		return c.getOwn(request)
	}
	request.Host, request.Header = "", http.Header{"User-Agent": {UserAgent}}
	return c.pool.aside.RoundTrip(request)
}

func (c *Client) newGet(ctx context.Context, path string) *http.Request {
	header := http.Header{"User-Agent": {UserAgent}}
	c.addHeaders(header, CallerKey{})
	return c.newRequest(ctx, http.MethodGet, path, "", header)
}

func (c *Client) getOwn(request *http.Request) (*http.Response, error) {
	if c.Replicas != nil {
		return c.getFromAny(request)
	}
	return c.getAt(request, "")
}

// getAt asks one replica, or the target itself if the address is empty.
func (c *Client) getAt(request *http.Request, address string) (*http.Response, error) {
	request = aim(request, address)
	if err := c.authorize(request); err != nil {
		return nil, err
	}
	return c.pool.transport.RoundTrip(request)
}

// MostWarm is the most connections that are worth keeping warm, or 0 for no limit.
func (c *Client) MostWarm() int {
	limit := c.Provider.WarmLimit
	if most := c.pool.transport.MaxConnsPerHost; most > 0 && (limit == 0 || most < limit) {
		return most
	}
	return limit
}

// Connections counts the open connections, and the calls that are using them.
func (c *Client) Connections() (open, busy int) {
	return int(c.pool.open.Load()), int(c.pool.busy.Load())
}

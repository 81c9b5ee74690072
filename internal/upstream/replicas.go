package upstream

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/replica"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// lookUpTime bounds a look-up, during which Caddy holds a lock that all sources of that kind share.
const lookUpTime = 3 * time.Second

var errNoReplicas = errors.New("no replica has been found yet")

// Replicas is the servers behind one target.
type Replicas struct {
	*replica.Set
	// source is nil for a fixed list.
	source reverseproxy.UpstreamSource
	// lookedUp starts the first look-up, and is closed once that has ended.
	lookedUp func() <-chan struct{}

	mu sync.Mutex
	// fetches counts the proxy's own free requests under way, by address.
	fetches map[string]int
}

func newReplicas(ctx caddy.Context, settings *config.Replicas, ledger *replica.Ledger) (*Replicas, error) {
	// Provisioning writes to a source, so it gets a copy.
	var own config.ReplicaOptions
	written, err := json.Marshal(settings.ReplicaOptions)
	if err == nil {
		err = json.Unmarshal(written, &own)
	}
	r := &Replicas{fetches: make(map[string]int)}
	switch {
	case own.A != nil:
		r.source, err = own.A, own.A.Provision(ctx)
	case own.SRV != nil:
		r.source, err = own.SRV, own.SRV.Provision(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("replicas: %w", err)
	}
	r.Set = ledger.Bind(settings.Rules, string(written), time.Now())
	r.Update(own.Addresses, time.Now())
	r.lookedUp = sync.OnceValue(func() <-chan struct{} {
		ended := make(chan struct{})
		go func() {
			defer close(ended)
			_ = r.LookUp(context.Background()) // the background loop reports a source that fails
		}()
		return ended
	})
	return r, nil
}

// LookUp brings the list up to date, as far as the source's refresh allows. After a failure the last list stays.
func (r *Replicas) LookUp(ctx context.Context) error {
	if r.source == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithValue(ctx, caddy.ReplacerCtxKey, caddy.NewReplacer()), lookUpTime)
	defer cancel()
	found, err := r.source.GetUpstreams(new(http.Request).WithContext(ctx))
	if err == nil && len(found) == 0 {
		err = errors.New("there are no records")
	}
	if err != nil {
		return fmt.Errorf("looking up its replicas, of which the last %d stay in use: %w", r.Len(), err)
	}
	addresses := make([]string, len(found))
	for i, upstream := range found {
		addresses[i] = upstream.Dial
	}
	if leftOut := r.Update(addresses, time.Now()); leftOut > 0 {
		return fmt.Errorf("it has %d replicas more than the %d that are used; split the target", leftOut, replica.Most)
	}
	return nil
}

// await lets a call that comes before the first list wait for it.
func (r *Replicas) await(ctx context.Context) {
	if r.Len() == 0 {
		select {
		case <-r.lookedUp():
		case <-ctx.Done():
		}
	}
}

// stockDialInfo is where reverse_proxy tells the stock dialer its upstream, which here is the target as a whole.
const stockDialInfo caddy.CtxKey = "reverse_proxy.dial_info"

// aim sends a request for the target to one replica. The transport pools connections by the URL's host.
func aim(request *http.Request, address string) *http.Request {
	if address == "" {
		return request
	}
	request.Host, request.URL.Host = cmp.Or(request.Host, request.URL.Host), address
	return request.WithContext(context.WithValue(request.Context(), stockDialInfo, nil))
}

// getFromAny spreads requests that run at once evenly over the replicas in service, so that all get warm connections.
func (c *Client) getFromAny(request *http.Request) (*http.Response, error) {
	r := c.Replicas
	r.await(request.Context())
	address := r.leastFetched()
	if address == "" {
		return nil, errNoReplicas
	}
	ended := sync.OnceFunc(func() { r.endFetch(address) })
	response, err := c.getAt(request, address)
	if err != nil {
		ended()
		return nil, err
	}
	response.Body = &followedBody{response.Body, ended}
	return response, nil
}

func (r *Replicas) leastFetched() (address string) {
	usable := r.Usable(time.Now())
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, candidate := range usable {
		if address == "" || r.fetches[candidate] < r.fetches[address] {
			address = candidate
		}
	}
	if address != "" {
		r.fetches[address]++
	}
	return address
}

func (r *Replicas) endFetch(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fetches[address]--
	if r.fetches[address] == 0 {
		delete(r.fetches, address)
	}
}

// followedBody calls closed after each Close.
type followedBody struct {
	io.ReadCloser
	closed func()
}

func (b *followedBody) Close() error {
	defer b.closed()
	return b.ReadCloser.Close()
}

// GaugesByReplica reports that each replica serves its own gauges: that they are on the target's own host.
func (c *Client) GaugesByReplica() bool {
	page, err := url.Parse(c.MetricsURL)
	return c.Replicas != nil && err == nil && page.Hostname() == c.URL.Hostname()
}

// GetGauges fetches one replica's gauges. A port other than the target's is kept, and gets no key.
func (c *Client) GetGauges(ctx context.Context, address string) (*http.Response, error) {
	page, err := url.Parse(c.MetricsURL)
	if err != nil {
		return nil, err
	}
	if page.Scheme == c.URL.Scheme && config.PortOf(page) == config.PortOf(c.URL) {
		request := c.newGet(ctx, "")
		request.URL = page
		return c.getAt(request, address)
	}
	host, _, _ := net.SplitHostPort(address) // every address has a port
	page.Host = net.JoinHostPort(host, config.PortOf(page))
	return c.Get(ctx, page.String())
}

package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// Region is one simulated inference server. It is safe for concurrent use.
type Region struct {
	opts  Options
	addr  string
	slots *slots
	cache *prefixCache

	connections, requests, completed, cancelled atomic.Int64
	inputTokens, outputTokens                   atomic.Int64

	mu     sync.Mutex // guards fault, thaw and random
	fault  Fault
	thaw   chan struct{} // nil unless frozen; closed when the freeze ends
	random *rand.Rand

	lifecycle sync.Mutex // guards server and closed; handlers never take it
	server    *server    // nil while refusing connections
	closed    bool
}

// Counters is a snapshot of a region's activity.
type Counters struct {
	Connections int // accepted
	Requests    int // inference requests that arrived, whatever became of them
	Completed   int // answers generated to their end
	Cancelled   int // inference requests given up because the connection ended
	Running     int // holding a slot now
	Waiting     int // queued now
	PeakRunning int // the most slots ever held at once
	// InputTokens and OutputTokens are the work done, whoever read the result: what a provider would bill.
	InputTokens, OutputTokens int
}

// Start opens a region on a free loopback port. The caller must Close it.
func Start(opts Options) (*Region, error) {
	r := &Region{
		opts:   opts.withDefaults(),
		slots:  &slots{limit: opts.Slots},
		cache:  newPrefixCache(opts.CacheTokens),
		random: rand.New(rand.NewPCG(opts.Seed, 0)),
	}
	srv, err := r.listen("127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r.server, r.addr = srv, srv.addr
	return r, nil
}

// Name returns Options.Name.
func (r *Region) Name() string { return r.opts.Name }

// Addr returns the region's host and port, which never change.
func (r *Region) Addr() string { return r.addr }

// URL returns the base URL an SDK would be given. It ends in /v1.
func (r *Region) URL() string { return "http://" + r.addr + "/v1" }

// MetricsURL returns where Options.Gauges are served.
func (r *Region) MetricsURL() string { return "http://" + r.addr + "/metrics" }

// Counters returns the region's activity since Start.
func (r *Region) Counters() Counters {
	running, waiting, peak := r.slots.load()
	return Counters{
		Connections:  int(r.connections.Load()),
		Requests:     int(r.requests.Load()),
		Completed:    int(r.completed.Load()),
		Cancelled:    int(r.cancelled.Load()),
		Running:      running,
		Waiting:      waiting,
		PeakRunning:  peak,
		InputTokens:  int(r.inputTokens.Load()),
		OutputTokens: int(r.outputTokens.Load()),
	}
}

// SetFault replaces the current fault; the zero Fault heals the region. Only
// Refuse and Freeze touch requests that have already arrived.
func (r *Region) SetFault(f Fault) error {
	if err := f.validate(); err != nil {
		return fmt.Errorf("region %s: %w", r.opts.Name, err)
	}
	r.lifecycle.Lock()
	defer r.lifecycle.Unlock()
	if r.closed {
		return fmt.Errorf("region %s is closed", r.opts.Name)
	}
	if f.Kind == Refuse {
		r.stopServing()
		return nil
	}

	r.replaceFault(f)
	if r.server != nil {
		return nil
	}
	var err error
	r.server, err = r.listen(r.addr)
	return err
}

func (r *Region) replaceFault(f Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = f
	switch {
	case f.Kind == Freeze && r.thaw == nil:
		r.thaw = make(chan struct{})
	case f.Kind != Freeze && r.thaw != nil:
		close(r.thaw)
		r.thaw = nil
	}
}

// work takes the given time, and longer if the region is then frozen.
func (r *Region) work(ctx context.Context, d time.Duration) error {
	if err := sleep(ctx, d); err != nil {
		return err
	}
	r.mu.Lock()
	thaw := r.thaw
	r.mu.Unlock()
	if thaw != nil {
		select {
		case <-thaw:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// Close drops every connection and waits for all work to end. It may be called
// more than once.
func (r *Region) Close() {
	r.lifecycle.Lock()
	defer r.lifecycle.Unlock()
	r.closed = true
	r.stopServing()
}

// stopServing needs r.lifecycle.
func (r *Region) stopServing() {
	if r.server != nil {
		r.server.stop()
		r.server = nil
	}
}

// server is one period of accepting connections.
type server struct {
	addr   string
	http   *http.Server
	cancel context.CancelFunc
	active sync.WaitGroup // the accept loop and every connection
}

// connection is what a handler knows of its transport.
type connection struct {
	net.Conn
	serving context.Context // ends with the server, not with the client
	used    bool            // HTTP/1.1 runs one handler at a time, so no lock
}

type connectionKey struct{}

func connectionOf(req *http.Request) *connection {
	return req.Context().Value(connectionKey{}).(*connection)
}

func (r *Region) listen(addr string) (*server, error) {
	ctx, cancel := context.WithCancel(context.Background())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		cancel()
		return nil, fmt.Errorf("region %s: %w", r.opts.Name, err)
	}
	s := &server{addr: listener.Addr().String(), cancel: cancel}
	s.http = &http.Server{
		Handler:           r.routes(),
		ReadHeaderTimeout: time.Minute,
		ConnContext: func(base context.Context, c net.Conn) context.Context {
			return context.WithValue(base, connectionKey{}, &connection{Conn: c, serving: ctx})
		},
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				r.connections.Add(1)
				s.active.Add(1)
			case http.StateClosed:
				s.active.Done()
			}
		},
	}
	s.active.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			cancel()
		}
	})
	return s, nil
}

// stop closes the connections before it ends the work, so that no handler gets
// to finish its response cleanly.
func (s *server) stop() {
	_ = s.http.Close() // the listener is gone either way
	s.cancel()
	s.active.Wait()
}

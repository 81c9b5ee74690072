package bench

import (
	"context"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// targets is how many the plugin is given. The other proxies use the first.
	targets     = 3
	probeTokens = 16
	// tagHeader tells held streams apart. It is one that every proxy passes on.
	tagHeader = "Tracestate"
)

// upstream gives its first token at once, on an address for each target.
type upstream struct {
	addresses     []string
	server        *http.Server
	serving       sync.WaitGroup
	requestSizes  []int64
	tokenGap      time.Duration
	answer, probe answer
	// held maps a request's tag to the channel whose closing lets its answer go past the first token.
	held sync.Map
	// holding counts the open answers that are held, or will be.
	holding atomic.Int64
}

func startUpstream(ctx context.Context, w Workload) (*upstream, error) {
	u := &upstream{tokenGap: w.tokenGap, answer: newAnswer(w.tokens), probe: newAnswer(probeTokens)}
	for client := range Clients {
		u.requestSizes = append(u.requestSizes, int64(len(w.request(client))))
	}
	u.server = &http.Server{Handler: u, ReadHeaderTimeout: 10 * time.Minute}
	for range targets {
		listener, err := listen(ctx)
		if err != nil {
			u.stop()
			return nil, err
		}
		u.addresses = append(u.addresses, listener.Addr().String())
		// Clients report a server that has stopped.
		u.serving.Go(func() { _ = u.server.Serve(listener) })
	}
	return u, nil
}

func listen(ctx context.Context) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
}

func (u *upstream) stop() {
	_ = u.server.Close() // the listeners are gone either way
	u.serving.Wait()
}

// ServeHTTP gives the workload's answer only to the workload's whole request. Any other is taken for a probe.
func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		_, _ = io.WriteString(w, `{"object":"list","data":[]}`)
		return
	}
	size, err := io.Copy(io.Discard, r.Body)
	events := u.probe
	if err == nil && slices.Contains(u.requestSizes, size) {
		events = u.answer
	}
	released, held := u.held.Load(r.Header.Get(tagHeader))
	if held {
		u.holding.Add(1)
		defer u.holding.Add(-1)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache")
	flusher := http.NewResponseController(w)
	for i, event := range events {
		if held && i == eventsToFirstToken {
			select {
			case <-released.(chan struct{}):
			case <-r.Context().Done():
			}
		}
		if i >= eventsToFirstToken {
			time.Sleep(u.tokenGap)
		}
		if _, err := w.Write(event); err != nil || flusher.Flush() != nil {
			return
		}
	}
}

// hold pauses the answer to the request with this tag, until release is called.
func (u *upstream) hold(tag string) (release func()) {
	released := make(chan struct{})
	u.held.Store(tag, released)
	return func() { close(released) }
}

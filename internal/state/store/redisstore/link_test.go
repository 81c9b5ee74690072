package redisstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func TestCallOnAFrozenServerEndsWithItsContext(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, server)
	must(t, s.SetDrain(t.Context(), "own", true))
	server.Freeze()
	// Cancellation, unlike a deadline, cannot be left to the socket.
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(20*time.Millisecond, cancel)
	if _, err := s.Drains(ctx); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestOutageFailsEveryCallAndHeals(t *testing.T) {
	for name, outage := range map[string]struct {
		begin, end func(*testenv.Redis)
		drains     int
	}{
		"frozen":                    {(*testenv.Redis).Freeze, (*testenv.Redis).Thaw, 2},
		"killed, and returns empty": {(*testenv.Redis).Kill, (*testenv.Redis).Restart, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testenv.StartRedis(t)
			s := open(t, server)
			must(t, s.SetDrain(t.Context(), "before", true))
			outage.begin(server)

			// These have no deadline, and outnumber the connections.
			var calls sync.WaitGroup
			for range 100 {
				calls.Go(func() {
					if _, err := s.Drains(t.Context()); err == nil || !strings.Contains(err.Error(), "no answer from Redis") {
						t.Errorf("got %v", err)
					}
				})
			}
			calls.Wait()
			eventually(t, func() error {
				if s.link.err() == nil {
					return errors.New("the server is not known to be down")
				}
				return nil
			})
			if err := s.SetDrain(t.Context(), "never sent", true); err == nil {
				t.Error("a write succeeded")
			}

			outage.end(server)
			eventually(t, func() error { return s.SetDrain(t.Context(), "after", true) })
			if drains, err := s.Drains(t.Context()); err != nil || len(drains) != outage.drains {
				t.Errorf("the drains are %q, %v", drains, err)
			}
		})
	}
}

func TestCloseEndsWaitingCalls(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	s := open(t, server)
	server.Freeze()
	time.AfterFunc(20*time.Millisecond, func() { s.Close() })
	for range 2 {
		if _, err := s.Drains(t.Context()); !errors.Is(err, errClosed) {
			t.Errorf("got %v", err)
		}
	}
}

func TestForgottenScriptsAreSentAgain(t *testing.T) {
	server := testenv.StartRedis(t)
	s := open(t, server)
	must(t, s.SetDrain(t.Context(), "one", true))
	must(t, inspect(t, server).ScriptFlush(t.Context()).Err())
	must(t, s.SetDrain(t.Context(), "two", true))
}

func TestWriteWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	server := testenv.StartRedis(t)
	var lose atomic.Bool
	s := openWith(t, config.Store{RedisURL: "redis://" + lossyRelay(t, server.Addr, &lose), RedisPrefix: "p"})
	for i := range 4 {
		submit(t, s, fmt.Sprint(i))
	}
	claim(t, s)
	lose.Store(true)
	if _, err := s.Claim(t.Context(), queue, epoch, time.Minute); err == nil || errors.Is(err, store.ErrNotFound) {
		t.Fatalf("got %v", err)
	}
	if next := claim(t, s).Job.ID; next != "2" {
		t.Errorf("the next job is %s; want 2", next)
	}
}

// lossyRelay hangs up in place of the first answer after lose is set.
func lossyRelay(t *testing.T, server string, lose *atomic.Bool) (address string) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	relay := func(client net.Conn) {
		defer client.Close()
		upstream, err := new(net.Dialer).DialContext(t.Context(), "tcp", server)
		if err != nil {
			return
		}
		defer upstream.Close()
		go func() { _, _ = io.Copy(upstream, client) }()
		for buffer := make([]byte, 4096); ; {
			n, err := upstream.Read(buffer)
			if err != nil || lose.Swap(false) {
				return
			}
			_, _ = client.Write(buffer[:n])
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go relay(client)
		}
	}()
	return listener.Addr().String()
}

package pipeline_test

import (
	"bytes"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// partition stands between a proxy and Redis. Once armed, it passes on so many commands
// that name a job, and then nothing more: not even the answer to the last.
type partition struct {
	url       string
	countdown atomic.Int32
	cut       atomic.Bool
}

func startPartition(t *testing.T, server *testenv.Redis) *partition {
	listener := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	p := &partition{url: "redis://" + listener.Addr().String()}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			if upstream, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Addr); err == nil {
				go p.relay(upstream, client, true)
				go p.relay(client, upstream, false)
			}
		}
	}()
	return p
}

func (p *partition) relay(to, from net.Conn, commands bool) {
	defer to.Close()
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil || p.cut.Load() {
			return
		}
		if commands && bytes.Contains(buffer[:n], []byte("\njob_")) && p.countdown.Add(-1) == 0 {
			p.cut.Store(true)
		}
		_, _ = to.Write(buffer[:n])
	}
}

func TestAJobRunsOnlyIfItsCallerWasTold202(t *testing.T) {
	server := testenv.StartRedis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	kept := func() int { return len(client.Keys(t.Context(), "*:job:*").Val()) }
	link, a := startPartition(t, server), newTarget(t, answersInKind("a"))
	p := startProxy(t, a.block("a"), asyncClass, "store redis "+link.url)
	p.drain(http.MethodPost, "a")
	accepted := []string{p.chat(async...).queued()}
	recovered := func() {
		// A check that began during the cut may still report it, so one good answer is not enough.
		inARow := 0
		eventually(t, "the store is back", func() bool {
			inARow++
			if p.do(http.MethodGet, accepted[0], nil).status != http.StatusOK {
				inARow = 0
			}
			return inARow == 10
		})
	}
	withdrawn := func() {
		eventually(t, "the refused job is withdrawn", func() bool { return kept() == len(accepted) })
	}

	// The job is stored, and the answer is lost. No instance may take it meanwhile.
	link.countdown.Store(1)
	p.chat(async...).fails(http.StatusServiceUnavailable, "store_unavailable")
	eventually(t, "the job is stored", func() bool { return kept() == 2 })
	if queued := client.XLen(t.Context(), client.Keys(t.Context(), "*:stream:*").Val()[0]).Val(); queued != 1 {
		t.Errorf("%d jobs are queued, want only the accepted one", queued)
	}
	link.cut.Store(false)
	recovered()
	withdrawn()

	// The retry comes as soon as it can, with the same key.
	link.countdown.Store(1)
	keyed := []string{"Prefer", "respond-async", "Idempotency-Key", "k"}
	p.chat(keyed...).fails(http.StatusServiceUnavailable, "store_unavailable")
	link.cut.Store(false)
	var retry reply
	eventually(t, "the retry is taken", func() bool {
		retry = p.chat(keyed...)
		return retry.status != http.StatusServiceUnavailable
	})
	accepted = append(accepted, retry.queued())
	recovered()

	// Only the confirmation's answer is lost.
	link.countdown.Store(2)
	accepted = append(accepted, p.chat(async...).queued())
	link.cut.Store(false)
	recovered()

	// The job waits in a frozen server's socket, and is stored after the refusal.
	server.Freeze()
	p.chat(async...).fails(http.StatusServiceUnavailable, "store_unavailable")
	server.Thaw()
	recovered()
	withdrawn()

	p.drain(http.MethodDelete, "a")
	for _, job := range accepted {
		p.awaitJob(job, "completed")
	}
	wantRequests(t, a, len(accepted))
}

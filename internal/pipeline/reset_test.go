package pipeline_test

import (
	"net"
	"net/http"
	"sync"
	"testing"
)

func TestAResetOfEachIdleConnectionIsRepeatedOnANewOne(t *testing.T) {
	const idle = 6
	var all sync.WaitGroup
	all.Add(idle)
	a, b := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		all.Done()
		all.Wait()
		kindsOfCall[0].succeeds()(w, r)
	}), newTarget(t, kindsOfCall[0].succeeds())
	p := startProxy(t, a.block("a"), b.block("b", "tier 1"))
	var callers sync.WaitGroup
	for range idle {
		callers.Go(func() { p.post(chatPath, plainBody).from("a", 1) })
	}
	callers.Wait()

	old := make(map[string]bool)
	for _, r := range a.seen() {
		old[r.RemoteAddr] = true
	}
	a.set(func(w http.ResponseWriter, r *http.Request) {
		if !old[r.RemoteAddr] {
			kindsOfCall[0].succeeds()(w, r)
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		_ = conn.(*net.TCPConn).SetLinger(0)
		_ = conn.Close()
	})
	for range idle {
		p.post(chatPath, plainBody).from("a", 2)
	}
	p.post(chatPath, plainBody).from("a", 1)
	wantRequests(t, a, 3*idle+1)
	wantRequests(t, b, 0)
}

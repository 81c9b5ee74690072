package soak

import (
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// heapSlack is room for what is bounded but still filling: the recent requests and decisions, evidence and pins.
const heapSlack = 6 << 20

// level is what the process holds when no client is at work.
type level struct {
	goroutines, connections int
	heap                    int64
}

// rest waits until the proxy has let go of all that the clients made it take.
func (r *rig) rest() level {
	r.t.Helper()
	r.client.CloseIdleConnections()
	var connections int
	r.eventually("the proxy comes to rest", func() error {
		status := r.admin(http.MethodGet, "status")
		for _, path := range []string{"targets.#.in_flight", "lineups.#.targets.#.in_flight|@flatten"} {
			if counts := gjson.Get(status, path).Raw; !strings.Contains(counts, "0") || strings.Trim(counts, "[0,]") != "" {
				return fmt.Errorf("slots are taken: %s is %s", path, counts)
			}
		}
		metrics := r.fetch(http.MethodGet, r.proxy.URL()+"/metrics")
		for _, gauge := range []string{"memory_used_bytes", "connections_busy"} {
			if value, err := sum(metrics, gauge); err != nil || value != 0 {
				return errors.Join(err, fmt.Errorf("%s is %d", gauge, value))
			}
		}
		open, err := sum(metrics, "connections_open")
		if _, connections = census(); err == nil && connections > open {
			return fmt.Errorf("%d connections are open, and the configuration in force accounts for %d", connections, open)
		}
		return err
	})
	// Probes and scrapes come and go, so the least of several counts is the lasting one.
	goroutines, _ := census()
	for range 10 {
		time.Sleep(20 * time.Millisecond)
		now, _ := census()
		goroutines = min(goroutines, now)
	}
	return level{goroutines, connections, heapInUse()}
}

// wantLevel compares the process at rest with an earlier rest.
func (r *rig) wantLevel(before level) (after level) {
	r.t.Helper()
	r.eventually("the process is level", func() error {
		if after = r.rest(); after.goroutines > before.goroutines || after.heap > before.heap+heapSlack {
			return fmt.Errorf("it grew from %+v to %+v", before, after)
		}
		return nil
	})
	r.t.Logf("at rest: %+v after the warm-up, %+v at the end", before, after)
	return after
}

// sum adds up the series of one of the plugin's metrics.
func sum(metrics, name string) (total int, err error) {
	err = fmt.Errorf("there is no metric %s", name)
	for line := range strings.Lines(metrics) {
		if !strings.HasPrefix(line, "caddy_llm_failover_"+name) {
			continue
		}
		var value float64
		if value, err = strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64); err != nil {
			break
		}
		total += int(value)
	}
	return total, err
}

// census counts the connections that any server here holds, and the goroutines that do more than keep a connection.
func census() (goroutines, connections int) {
	for _, stack := range otherStacks() {
		serves := strings.Contains(stack, "net/http.(*conn).serve(")
		if serves {
			connections++
		}
		if strings.Contains(stack, "ServeHTTP(") || !serves && !strings.Contains(stack, "net/http.(*persistConn)") {
			goroutines++
		}
	}
	return goroutines, connections
}

// noneOfOursRuns leaves out Caddy's own goroutines, some of which last as long as the process.
func noneOfOursRuns() error {
	for _, stack := range otherStacks() {
		if strings.Contains(stack, "caddy-llm-failover") && !strings.Contains(stack, "testing.") || strings.Contains(stack, "net/http.(*persistConn)") {
			return errors.New(stack)
		}
	}
	return nil
}

func otherStacks() []string {
	stacks := make([]byte, 4<<20)
	return strings.Split(string(stacks[:runtime.Stack(stacks, true)]), "\n\n")[1:]
}

func heapInUse() int64 {
	// A sync.Pool lets go in the second collection.
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

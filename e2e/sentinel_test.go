//go:build unix

package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const primaryName = "llm"

// startSentinels watches a primary with three, and returns once they know each other and its replicas.
func startSentinels(t *testing.T, primary *testenv.Redis, replicas int) (sentinels []*process, addresses []string) {
	t.Helper()
	const config = `bind 127.0.0.1
port %[1]s
dir %[2]s
sentinel monitor %[3]s %[4]s 2
sentinel down-after-milliseconds %[3]s 1500
sentinel failover-timeout %[3]s 4000
`
	for range 3 {
		port := freePort(t)
		path := writeTemp(t, "sentinel.conf", fmt.Sprintf(config, port, t.TempDir(), primaryName, strings.Replace(primary.Addr, ":", " ", 1)))
		sentinels, addresses = append(sentinels, start(t, nil, primary.Program, path, "--sentinel")), append(addresses, "127.0.0.1:"+port)
	}
	for i, sentinel := range sentinels {
		client := redis.NewSentinelClient(&redis.Options{Addr: addresses[i]})
		sentinel.untilPrinted(t, `(\+monitor)`)
		sentinel.until(t, "the sentinels to meet", func(ctx context.Context) bool {
			known := client.Master(ctx, primaryName).Val()
			return known["num-other-sentinels"] == "2" && known["num-slaves"] == fmt.Sprint(replicas)
		})
		must(t, client.Close())
	}
	return sentinels, addresses
}

func TestNoAcceptedJobIsLostWithRedisPrimary(t *testing.T) {
	for name, end := range map[string]func(*testenv.Redis){"killed": (*testenv.Redis).Kill, "frozen": (*testenv.Redis).Freeze} {
		t.Run(name, func(t *testing.T) {
			primary := testenv.StartRedis(t, "--repl-diskless-sync-delay", "0")
			for range 2 {
				testenv.StartRedis(t, "--repl-diskless-sync-delay", "0", "--replicaof", strings.Replace(primary.Addr, ":", " ", 1))
			}
			watchers, sentinels := startSentinels(t, primary, 2)
			// The other two are enough, though this is the one in the URL.
			watchers[0].signal(t, syscall.SIGSTOP)
			region := startRegion(t, "", sim.Fault{})
			app := fmt.Sprintf("store redis redis://%s {\nsentinel %s %s\nwait_replicas 1\n}\n", sentinels[0], primaryName, strings.Join(sentinels[1:], " ")) +
				fmt.Sprintf("target slow %[1]s {\nmodel tiny\n}\ntarget live %[1]s {\nmodel scarce\n}\nprobe {\nwhen never\n}", region.URL())
			instances := []*instance{startBalanced(t, "", app), startBalanced(t, "", app)}
			instances[0].drain(t, http.MethodPost, "slow")
			instances[1].drain(t, http.MethodPost, "slow")
			live := startLoad(t, instances, 1, 1)

			var mu sync.Mutex
			var jobs []string
			accepted := func() int {
				mu.Lock()
				defer mu.Unlock()
				return len(jobs)
			}
			ctx, stop := context.WithCancel(t.Context())
			var submitting sync.WaitGroup
			defer submitting.Wait()
			defer stop()
			for _, i := range instances {
				submitting.Go(func() {
					for ticks := time.Tick(20 * time.Millisecond); ctx.Err() == nil; <-ticks {
						if got := i.chat(model, "respond-async"); got.status == http.StatusAccepted {
							mu.Lock()
							jobs = append(jobs, got.header.Get("Location"))
							mu.Unlock()
						} else if !strings.Contains(got.body, "store_unavailable") {
							t.Errorf("a submission got %d %s", got.status, got.body)
						}
					}
				})
			}
			instances[0].until(t, "jobs at the first primary", func(context.Context) bool { return accepted() >= 50 })
			end(primary)
			ended, before := time.Now(), accepted()
			instances[0].until(t, "jobs at the next primary", func(context.Context) bool { return accepted() >= before+10 })
			t.Logf("jobs were accepted again after %s", time.Since(ended).Round(100*time.Millisecond))
			stop()
			submitting.Wait()
			live.stop()

			for _, i := range instances {
				i.until(t, "the store", func(context.Context) bool { return i.get(jobs[0]).status == http.StatusOK })
			}
			instances[0].drain(t, http.MethodDelete, "slow")
			for _, job := range jobs {
				instances[1].until(t, job, func(context.Context) bool {
					return strings.Contains(instances[1].get(job).want(t, http.StatusOK, "").body, `"completed"`)
				})
			}
			t.Logf("all %d accepted jobs completed", len(jobs))
		})
	}
}

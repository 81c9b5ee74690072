//go:build unix

package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// startGraceful serves the model tiny at 20 tokens a second, and the model silent never.
func startGraceful(t *testing.T, class string) (host *instance, config string, silentCalls <-chan struct{}) {
	t.Helper()
	region, err := sim.Start(sim.Options{TokenGap: 50 * time.Millisecond})
	must(t, err)
	t.Cleanup(region.Close)
	arrived := make(chan struct{}, 10)
	silent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		arrived <- struct{}{}
		<-t.Context().Done()
	}))
	t.Cleanup(silent.Close)
	host, config = startHost(t, "grace_period 200ms", fmt.Sprintf(`
		target first %s {
			provider llamacpp
			model tiny
		}
		target silent %s {
			model silent
		}
		class default {
			ttft p95 10m
			%s
		}`, region.URL(), silent.URL, class))
	return host, config, arrived
}

// streamAll returns once a stream of each API has begun. Each one's end is given to check.
func streamAll(t *testing.T, origin string, tokens int64, check func(call, answer, error)) (wait func()) {
	var begun, ended sync.WaitGroup
	for _, c := range streamedCalls {
		begun.Add(1)
		begin := sync.OnceFunc(begun.Done)
		ended.Go(func() {
			defer begin()
			got, err := c.send(bounded(t), origin, question{limit: tokens, onFirstText: begin})
			check(c, got, err)
		})
	}
	begun.Wait()
	return ended.Wait
}

func TestWhatOutlastsTheGracePeriodEndsInAnError(t *testing.T) {
	for _, midstream := range []string{"error", "resume"} {
		t.Run(midstream, func(t *testing.T) {
			host, config, silentCalls := startGraceful(t, "midstream "+midstream+"\ndegrade {\nasync 1h\n}")
			wantError := func(c call, got answer, err error) {
				raised := fmt.Sprint(err)
				if fromAnthropic, ok := errors.AsType[*anthropic.Error](err); ok {
					raised = fromAnthropic.RawJSON()
				}
				if got.text == "" || got.ended || !strings.Contains(raised, `"shutting_down"`) {
					t.Errorf("%s: after %q (ended: %v) the SDK raised %s, want the code shutting_down", c.name, got.text, got.ended, raised)
				}
			}
			// Some streams belong to a configuration that has been replaced.
			defer streamAll(t, host.origin, 4000, wantError)()
			host.reload(t, config)
			defer streamAll(t, host.origin, 4000, wantError)()
			plain, job := make(chan exchange, 1), make(chan exchange, 1)
			go func() { plain <- host.chat("silent", "") }()
			go func() { job <- host.chat("silent", "respond-async") }()
			<-silentCalls
			<-silentCalls

			host.signal(t, syscall.SIGTERM)
			(<-plain).want(t, http.StatusServiceUnavailable, "shutting_down")
			(<-job).want(t, http.StatusAccepted, "job_")
			must(t, host.wait(t))
		})
	}
}

func TestAReloadsGracePeriodCutsNoStream(t *testing.T) {
	const tokens = 100
	host, config, _ := startGraceful(t, "")
	wait := streamAll(t, host.origin, tokens, func(c call, got answer, err error) {
		if err != nil || got.text != sim.Recite(tokens) || !got.ended {
			t.Errorf("%s: got %q (ended: %v) and error %v", c.name, got.text, got.ended, err)
		}
	})
	defer wait()
	host.reload(t, config)
	host.untilPrinted(t, `(server graceful shutdown \d+s timeout)`)
}

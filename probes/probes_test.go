package probes

import (
	"context"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func newRouter(probeInterval time.Duration) *admission.Router {
	models := []admission.Model{{Pattern: "m", APIs: []string{"chat"}}}
	return must(new(admission.Ledger).Bind(admission.Policy{
		Targets: []admission.Target{{Name: "home", Models: models}, {Name: "watched", Tier: 1, Models: models, ProbeInterval: probeInterval}},
		Classes: []admission.Class{{
			Name: "c", MaxAttempts: 3,
			Objectives: []admission.Objective{{Metric: admission.FirstToken, Percentile: 95, Limit: time.Second}},
			Hysteresis: admission.Hysteresis{Enter: 3, Recover: 5, RecoverBelow: 0.8, Dwell: time.Minute},
		}},
	}, admission.Listener{}))
}

func watched(router *admission.Router) *admission.Monitor { return must(router.Monitor("watched")) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var request = admission.Request{Class: "c", Model: "m", API: "chat", Stream: true}

func failingGate(router *admission.Router) string {
	for _, verdict := range router.Explain(request, time.Now()).Targets[1].Verdicts {
		if verdict.Code != "" {
			return verdict.Code
		}
	}
	return ""
}

// fakeClient answers on simulated time.
type fakeClient struct {
	mu     sync.Mutex
	probes int
	hangs  bool
	status int
	page   string
}

func (c *fakeClient) with(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (c *fakeClient) Infer(ctx context.Context, probe admission.Probe) {
	wait, result := 100*time.Millisecond, admission.Completed
	c.with(func() {
		if c.probes++; c.hangs {
			wait, result = probe.Timeout, admission.TimedOut
		}
	})
	select {
	case <-time.After(wait):
	case <-ctx.Done():
		result = admission.Cancelled
	}
	if result == admission.Completed {
		probe.FirstToken(time.Now())
	}
	probe.Finish(admission.Outcome{Result: result, OutputTokens: 16}, time.Now())
}

func (c *fakeClient) Get(context.Context, string) (response *http.Response, _ error) {
	c.with(func() { response = &http.Response{StatusCode: c.status, Body: io.NopCloser(strings.NewReader(c.page))} })
	return response, nil
}

func (c *fakeClient) Touch(ctx context.Context) (*http.Response, error) { return c.Get(ctx, "") }

func (*fakeClient) Connections() (open, busy int) { return 0, 0 }

func watch(t *testing.T, options Options) {
	t.Helper()
	var running sync.WaitGroup
	running.Go(func() {
		if err := Run(t.Context(), options); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
}

// pass lets simulated time go by.
func pass(d time.Duration) {
	<-time.After(d)
	synctest.Wait()
}

func TestABurstProvesATargetAndThenProbesKeepTheirInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router, client := newRouter(30*time.Second), &fakeClient{}
		watch(t, Options{Monitor: watched(router), Client: client})
		pass(5 * time.Second)
		burst := client.probes
		if !router.Explain(request, time.Now()).Targets[1].Proven || burst > 10 {
			t.Fatalf("after a burst of %d probes the target is not proven", burst)
		}
		pass(5 * time.Minute)
		if later := client.probes - burst; later < 9 || later > 11 {
			t.Errorf("%d probes in five minutes at one in 30s", later)
		}
	})
}

func TestIdleGaugesDoNotMakeAHungTargetReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router := newRouter(30 * time.Second)
		client := &fakeClient{hangs: true, status: 200, page: "vllm:num_requests_waiting 0\n"}
		watch(t, Options{Monitor: watched(router), Client: client, MetricsURL: "gauges", DependsOn: []string{"health"}})
		pass(time.Minute)
		if got := failingGate(router); got != "stalled" {
			t.Errorf("the failing gate is %q", got)
		}
	})
}

func TestAGrowingQueueIsReportedAndUnreadableGaugesAreToldOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router, client := newRouter(0), &fakeClient{status: 501}
		var told []error
		watch(t, Options{Monitor: watched(router), Client: client, MetricsURL: "gauges", OnError: func(err error) { told = append(told, err) }})
		pass(time.Minute)
		if len(told) != 1 || failingGate(router) != "" {
			t.Errorf("told %v; the failing gate is %q", told, failingGate(router))
		}
		client.with(func() { client.status, client.page = 200, "tgi_queue_size 7\ntgi_batch_current_size 2\n" })
		pass(2 * time.Second)
		if got := failingGate(router); got != "queueing" {
			t.Errorf("the failing gate is %q", got)
		}
	})
}

func TestOneFailedDependencyCheckIsForgiven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router, client := newRouter(0), &fakeClient{status: 200}
		watch(t, Options{Monitor: watched(router), Client: client, DependsOn: []string{"db"}})
		pass(dependencyInterval / 2)
		var gates []string
		for _, status := range []int{200, 503, 200, 503, 503, 200, 200} {
			client.with(func() { client.status = status })
			pass(dependencyInterval)
			gates = append(gates, failingGate(router))
		}
		if want := []string{"", "", "", "", "dependency", "dependency", ""}; !slices.Equal(gates, want) {
			t.Errorf("the failing gates were %q, want %q", gates, want)
		}
	})
}

func TestReadGauges(t *testing.T) {
	for name, test := range map[string]struct {
		page             string
		waiting, running int
	}{
		"vLLM engines add up": {`# TYPE vllm:num_requests_waiting gauge
vllm:num_requests_waiting{engine="0",model_name="a b"} 2.0
vllm:num_requests_waiting{engine="1",model_name="a b"} 3.0
vllm:num_requests_waiting_by_reason{reason="capacity"} 5.0
vllm:num_requests_running{engine="0",model_name="a b"} 1e1`, 5, 10},
		"SGLang ranks share a queue": {"sglang:num_queue_reqs{tp_rank=\"0\"} 4\r\nsglang:num_queue_reqs{tp_rank=\"1\"} 4\r\nsglang:num_running_reqs{tp_rank=\"0\"} NaN\r\n", 4, 0},
	} {
		if waiting, running, err := readGauges([]byte(test.page)); err != nil || waiting != test.waiting || running != test.running {
			t.Errorf("%s: %d waiting, %d running, %v", name, waiting, running, err)
		}
	}
	if _, _, err := readGauges([]byte("<html>\n</html>\n")); err == nil {
		t.Error("a page with no gauges was read as an empty queue")
	}
}

func TestReadGaugesOfABusyLlamaCpp(t *testing.T) {
	page, err := os.ReadFile(testenv.Shared(t, "data/llama.cpp/metrics_busy.http"))
	if err != nil {
		t.Fatal(err)
	}
	// It was recorded with six streams on two slots.
	if waiting, running, err := readGauges(page); err != nil || waiting != 4 || running != 2 {
		t.Errorf("%d waiting, %d running, %v", waiting, running, err)
	}
}

package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/page"
)

const (
	demoObjective = 800 * time.Millisecond
	// Every region serves chatModel, and only the local one batchModel.
	chatModel  = "demo"
	batchModel = "demo-large"
)

// demoApp has its probes and hysteresis scaled down to the length of the script. Each outage
// counts as a relapse, so even a dwell that has doubled as often as it can must fit the recovery.
const demoApp = `llm_failover {
	local_region %s
	fault_injection
	probe {
		interval 500ms
	}
	hysteresis {
		dwell 500ms
		ramp 1s
	}
	%s
	class interactive {
		priority 100
		ttft p95 %s
		degrade {
			cap_output 16
			objective ttft p95 2s
			reply "We are very busy. Please try again in a minute."
		}
	}
	class batch {
		total p95 2s
		stall_timeout 2s
		timeout 10s
		degrade {
			async 10m
			reject
		}
	}
	jobs {
		keep 1m
	}
}`

// demoSite takes the page's data from the real handler, and only its buttons from the demo.
const demoSite = `redir / /status
redir /status/ /status
@data {
	path /status
	query %s
}
@buttons path /status /demo/*
@batch header X-Workload batch
route {
	llm_status @data {
		allow_anonymous
	}
	reverse_proxy @buttons %s
	llm_proxy {
		classify @batch batch
		classify interactive
	}
}`

// demoStage is the proxy, with three simulated regions and the server of the buttons behind it.
type demoStage struct {
	board   board
	buttons http.Server
	proxy   *embedded.Proxy
	client  http.Client
}

// startDemoStage leaves the regions healthy. The caller must close the stage.
func startDemoStage(ctx context.Context, listen string) (_ *demoStage, err error) {
	s := &demoStage{client: http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * roundCalls}, Timeout: demoPatience}}
	defer func() {
		if err != nil {
			s.closeServers()
		}
	}()
	var targets strings.Builder
	for i, opts := range demoRegions() {
		opts.Seed, opts.FirstToken, opts.Spread = uint64(i), 150*time.Millisecond, 0.25
		opts.Prefill, opts.TokenGap, opts.ConnectCost = 50*time.Microsecond, 50*time.Millisecond, 2*opts.RoundTrip
		region, err := sim.Start(opts)
		if err != nil {
			return nil, err
		}
		s.board.regions = append(s.board.regions, boardRegion{region, healthy})
		fmt.Fprintf(&targets, "target %[1]s %[2]s {\nregion %[1]s\nmodel %[3]s\n}\n", opts.Name, region.URL(), strings.Join(opts.Models, "\nmodel "))
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s.buttons.Handler = buttons(&s.board)
	go func() { _ = s.buttons.Serve(listener) }() // until Close

	s.proxy, err = embedded.Start(ctx, embedded.Config{
		Listen: listen, Quiet: true, Admin: true,
		Global: fmt.Sprintf(demoApp, drill.LocalRegion, targets.String(), demoObjective),
		Site:   fmt.Sprintf(demoSite, page.DataQuery, listener.Addr()),
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func demoRegions() []sim.Options {
	return []sim.Options{
		{Name: drill.LocalRegion, Models: []string{chatModel, batchModel}},
		{Name: drill.NearRegion, Models: []string{chatModel}, RoundTrip: 80 * time.Millisecond},
		{Name: drill.FarRegion, Models: []string{chatModel}, RoundTrip: 200 * time.Millisecond},
	}
}

func (s *demoStage) close() error {
	s.client.CloseIdleConnections()
	defer s.closeServers()
	return s.proxy.Stop()
}

func (s *demoStage) closeServers() {
	s.buttons.Close()
	for _, region := range s.board.regions {
		region.Close()
	}
}

package llmfailover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/pipeline"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/gauges"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/redact"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/durable"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/probes"
)

const appName = "llm_failover"

// process holds what outlives a reload. Loading a configuration writes no policy into it.
var process struct {
	ledger   admission.Ledger
	memory   memory.Budget
	history  history.History
	faults   upstream.Faults
	underway pipeline.Underway
	// running has a key for each *App from its Start to its Cleanup.
	running sync.Map
}

// App holds the targets that can answer, the classes of traffic with their objectives, and the tenants.
type App struct {
	config.Options

	ctx     caddy.Context
	gateway *pipeline.Gateway
	durable *durable.State
	events  *eventQueue
	// latest holds each server's most recently provisioned handler.
	latest map[*caddyhttp.Server]*pipeline.Proxy
	// servers lists those that have a handler of this plugin.
	servers []*caddyhttp.Server
	// balanced is the HTTP app, if llm_health says that a load balancer stands before it.
	balanced *caddyhttp.App
	// ready must run before the first request, which may come before Start.
	ready func()
	// releaseMetrics is nil until the configuration holds its series.
	releaseMetrics func()

	stopBackground context.CancelFunc
	background     sync.WaitGroup
}

// CaddyModule implements caddy.Module.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: appName, New: func() caddy.Module { return new(App) }}
}

// Provision checks the configuration. It sends and opens nothing, since `caddy validate` runs it too.
func (a *App) Provision(ctx caddy.Context) error {
	resolved, err := config.Resolve(&a.Options)
	if err != nil {
		return err
	}
	redact.Header(resolved.ClientKeyHeader)
	redact.ModuleLogs(ctx)
	log := ctx.Logger()
	if a.events, err = newEventQueue(ctx); err != nil {
		return err
	}
	if a.durable, err = durable.Acquire(resolved.Store, log); err != nil {
		return fmt.Errorf("store: %w", err)
	}
	book := a.durable.Spend.Open(resolved.Spend)
	router, err := process.ledger.Bind(book.Fund(resolved.Policy), admission.Listener{OnDecision: a.decided, OnCooldown: a.durable.Cooldown})
	if err != nil {
		return err
	}
	a.ctx, a.latest, a.ready = ctx, make(map[*caddyhttp.Server]*pipeline.Proxy), sync.OnceFunc(a.prepare)
	a.gateway = &pipeline.Gateway{
		Config: resolved, Router: router, Clients: make(map[string]*upstream.Client),
		Memory: &process.memory, Underway: &process.underway, Modes: pipeline.AcquireModes(resolved), Jobs: a.durable.Jobs, Pins: a.durable.Pins, Book: book,
		Log: log, OnRequest: finished, OnDecision: a.decided,
	}
	for name, endpoint := range resolved.Endpoints {
		client, err := upstream.NewClient(ctx, endpoint)
		if err != nil {
			return fmt.Errorf("target %s: transport: %w", name, err)
		}
		a.gateway.Clients[name], client.Faults = client, a.faults()
	}
	return a.registerMetrics()
}

func finished(request *telemetry.Request) {
	telemetry.CountRequest(request)
	process.history.AddRequest(request)
	incidents.Add(request)
}

func (a *App) registerMetrics() (err error) {
	resolved, registry := a.gateway.Config, a.ctx.GetMetricsRegistry()
	scope := telemetry.Scope{Policy: resolved.Policy, Models: resolved.Models, Tenants: slices.Collect(maps.Keys(resolved.Tenants)), Steps: make(map[string][]string)}
	for class, rules := range resolved.Classes {
		scope.Steps[class] = status.StepNames(rules.Ladder)
	}
	if a.releaseMetrics, err = scope.Register(registry); err != nil {
		return err
	}
	return registry.Register(gauges.Collector(readGauges))
}

// readGauges asks the accepted configuration, since the admin endpoint may serve the registry of a rejected one.
func readGauges() (gauges.Reading, bool) {
	app, ok := accepted()
	if !ok {
		return gauges.Reading{}, false
	}
	now := time.Now()
	return gauges.Reading{Report: status.Build(app.statusInputs(now), now), MemoryUsed: process.memory.Used(), MemoryLimit: app.gateway.Config.MaxMemory}, true
}

func (a *App) faults() *upstream.Faults {
	if !a.gateway.Config.FaultInjection {
		return nil
	}
	return &process.faults
}

// prepare does what needs the whole configuration loaded, or the store.
func (a *App) prepare() {
	placeProxies(a.gateway.Proxies)
	a.trustHosts()
	a.durable.Start(a.storeUser(), func(state *durable.State) (durable.User, bool) {
		if current, ok := accepted(); ok && current.durable == state {
			return current.storeUser(), true
		}
		return durable.User{}, false
	})
}

func (a *App) storeUser() durable.User {
	return durable.User{Config: a.gateway.Config, Router: a.gateway.Router, Runner: a.gateway, Book: a.gateway.Book, OnDecision: a.decided}
}

// Start begins to watch the targets and to work on jobs.
func (a *App) Start() error {
	a.ready()
	a.delayShutdown()
	process.running.Store(a, nil)
	ctx, cancel := context.WithCancel(context.Background())
	a.stopBackground = cancel
	for _, target := range a.gateway.Config.Policy.Targets {
		client := probes.Upstream{Client: a.gateway.Clients[target.Name], Prices: a.gateway.Book.Target(target.Name)}
		monitor, err := a.gateway.Router.Monitor(target.Name)
		if err != nil {
			cancel()
			return err
		}
		options := probes.Options{
			Monitor: monitor, Client: client,
			MetricsURL: client.MetricsURL, DependsOn: client.DependsOn,
			Warm: target.ProbeInterval > 0, WarmLimit: client.MostWarm(), Replicas: a.replicasOf(client),
			OnError: func(err error) {
				a.gateway.Log.Warn("watching a target", zap.String("target", target.Name), zap.Error(err))
			},
		}
		if client.Credentials != nil {
			options.CredentialProblem = client.CredentialProblem
		}
		a.background.Go(func() {
			if err := probes.Run(ctx, options); err != nil {
				options.OnError(err)
			}
		})
	}
	a.background.Go(func() { a.reviewTroubles(ctx) })
	a.background.Go(func() { a.watchKeyFiles(ctx) })
	// A subscriber may itself reload the configuration, so Stop must not wait for it.
	go a.events.deliver(ctx)
	return nil
}

// watchKeyFiles notices that a tenant's key is revoked when no request does.
func (a *App) watchKeyFiles(ctx context.Context) {
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		for _, change := range a.gateway.Config.CheckKeyFiles() {
			if change.Problem != nil {
				a.gateway.Log.Warn("a tenant's key is revoked, as its file gives none", zap.String("tenant", change.Tenant), zap.Error(change.Problem))
			} else {
				a.gateway.Log.Info("a tenant's key file gives a key again", zap.String("tenant", change.Tenant))
			}
		}
	}
}

// Stop ends the background work. Requests under way still finish.
func (a *App) Stop() error {
	// At an exit no other configuration takes over, so targets are watched until the last request has ended.
	if !caddy.Exiting() {
		a.endBackground()
	}
	return nil
}

func (a *App) endBackground() {
	if a.stopBackground != nil {
		a.stopBackground()
		a.background.Wait()
	}
}

// Cleanup lets go of the evidence, connections, series and store that no other configuration uses.
func (a *App) Cleanup() (err error) {
	// A configuration that is rejected after Start is cleaned up without a Stop.
	a.endBackground()
	process.running.Delete(a)
	if a.releaseMetrics != nil {
		a.releaseMetrics()
	}
	if a.durable == nil {
		return nil
	}
	err = a.durable.Release()
	if a.gateway == nil {
		return err
	}
	a.gateway.Router.Close()
	a.gateway.Modes.Release()
	for _, client := range a.gateway.Clients {
		err = errors.Join(err, client.Close())
	}
	return err
}

func loadApp(ctx caddy.Context) (*App, error) {
	app, err := ctx.AppIfConfigured(appName)
	if errors.Is(err, caddy.ErrNotConfigured) {
		return nil, errors.New("no targets are configured: add the llm_failover global option, or the llm_failover app in JSON")
	}
	if err != nil {
		return nil, err
	}
	return app.(*App), nil
}

// accepted returns the app of the configuration in force. One that has started may still be rejected.
func accepted() (*App, bool) {
	app, err := loadApp(caddy.ActiveContext())
	if err != nil && caddy.Exiting() {
		// Caddy forgets its configuration as an exit begins, though that serves on through the grace period.
		for last := range process.running.Range {
			return last.(*App), true
		}
	}
	return app, err == nil
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)

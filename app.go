package llmfailover

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/pipeline"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/probes"
)

// ledger outlives reloads. It keeps a target's evidence for as long as a loaded configuration has that target.
var ledger admission.Ledger

// App holds the targets that can answer and the classes of traffic with their objectives.
type App struct {
	config.Options

	fleet *pipeline.Fleet
	// handled holds the servers on which a handler has been provisioned so far.
	handled     map[*caddyhttp.Server]bool
	stopWatches context.CancelFunc
	watches     sync.WaitGroup
}

// CaddyModule implements caddy.Module.
func (*App) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "llm_failover", New: func() caddy.Module { return new(App) }}
}

// Provision checks the configuration. It sends nothing, since `caddy validate` runs it too.
func (a *App) Provision(ctx caddy.Context) error {
	resolved, err := a.Resolve()
	if err != nil {
		return err
	}
	log := ctx.Logger()
	resolved.Policy.OnDecision = func(decision admission.Decision) { telemetry.LogDecision(log, decision) }
	a.handled = make(map[*caddyhttp.Server]bool)
	a.fleet = &pipeline.Fleet{Config: resolved, Router: ledger.Bind(resolved.Policy), Clients: make(map[string]*upstream.Client), Log: log}
	for name, endpoint := range resolved.Endpoints {
		client, err := upstream.NewClient(ctx, endpoint)
		if err != nil {
			return fmt.Errorf("target %s: transport: %w", name, err)
		}
		a.fleet.Clients[name] = client
	}
	return telemetry.Register(ctx.GetMetricsRegistry())
}

// Start begins to watch the targets.
func (a *App) Start() error {
	ctx, cancel := context.WithCancel(context.Background())
	a.stopWatches = cancel
	for _, target := range a.fleet.Config.Policy.Targets {
		client := a.fleet.Clients[target.Name]
		options := probes.Options{
			Router: a.fleet.Router, Target: target.Name, Client: client,
			MetricsURL: client.MetricsURL, DependsOn: client.DependsOn,
			Warm: target.ProbeInterval > 0, WarmLimit: client.MostWarm(),
			OnError: func(err error) {
				a.fleet.Log.Warn("watching a target", zap.String("target", target.Name), zap.Error(err))
			},
		}
		a.watches.Go(func() { probes.Run(ctx, options) })
	}
	return nil
}

// Stop ends the background work. Requests under way still finish.
func (a *App) Stop() error {
	if a.stopWatches != nil {
		a.stopWatches()
		a.watches.Wait()
	}
	return nil
}

// Cleanup lets go of the evidence and connections that no other configuration uses.
func (a *App) Cleanup() error {
	// A configuration that is rejected after Start is cleaned up without a Stop.
	err := a.Stop()
	if a.fleet == nil {
		return err
	}
	a.fleet.Router.Close()
	for _, client := range a.fleet.Clients {
		err = errors.Join(err, client.Close())
	}
	return err
}

func loadApp(ctx caddy.Context) (*App, error) {
	app, err := ctx.AppIfConfigured("llm_failover")
	if errors.Is(err, caddy.ErrNotConfigured) {
		return nil, errors.New("no targets are configured: add the llm_failover global option, or the llm_failover app in JSON")
	}
	if err != nil {
		return nil, err
	}
	return app.(*App), nil
}

var (
	_ caddy.App          = (*App)(nil)
	_ caddy.Provisioner  = (*App)(nil)
	_ caddy.CleanerUpper = (*App)(nil)
)

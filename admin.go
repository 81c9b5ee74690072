package llmfailover

import (
	"context"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/redact"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// adminAPI adds the routes under /llm_failover/ to Caddy's admin endpoint.
type adminAPI struct{}

// CaddyModule implements caddy.Module.
func (adminAPI) CaddyModule() caddy.ModuleInfo {
	return caddy.ModuleInfo{ID: "admin.api.llm_failover", New: func() caddy.Module { return new(adminAPI) }}
}

// Provision implements caddy.Provisioner. It runs before the endpoint listens, also for a configuration that is then rejected.
func (adminAPI) Provision(caddy.Context) error {
	redact.DefaultLog()
	return nil
}

// Routes implements caddy.AdminRouter. The endpoint outlasts a rejected configuration, so each call looks for the accepted one.
func (adminAPI) Routes() []caddy.AdminRoute {
	return []caddy.AdminRoute{{Pattern: operator.Prefix, Handler: operator.Handler(func() (operator.Backend, bool) {
		app, ok := accepted()
		return backend{app}, ok
	})}}
}

// backend keeps the operator's methods out of App's exported ones.
type backend struct{ app *App }

func (a *App) statusInputs(now time.Time) status.Inputs {
	g := a.gateway
	inputs := status.Inputs{
		Config: g.Config, Router: g.Router, Faults: a.faults(), History: &process.history,
		Degraded: g.Degraded(now), Jobs: g.Jobs.Stats(), Book: g.Book, Store: status.Store{Kind: a.durable.Kind},
		Connections: func(target string) (open, busy int) { return g.Clients[target].Connections() },
		Replicas:    func(target string) []status.Replica { return status.Replicas(g.Clients[target], now) },
	}
	if err := a.durable.Err(); err != nil {
		inputs.Store.Error = err.Error()
	}
	return inputs
}

func (b backend) Status(now time.Time) status.Report {
	return status.Build(b.app.statusInputs(now), now)
}

func (b backend) Explain(r *http.Request) (status.Explanation, error) {
	explanation, problem := b.app.gateway.Explain(r)
	if problem != nil {
		return explanation, operator.Errorf(problem.Status, "%s: %s", problem.Code, problem.Message)
	}
	return explanation, nil
}

func (b backend) Drain(ctx context.Context, target string, drained bool) error {
	if err := b.app.durable.Drain(ctx, b.app.storeUser(), target, drained); err != nil {
		return operator.Errorf(http.StatusServiceUnavailable, "the change holds on this instance only, until it can be stored: %v", err)
	}
	return nil
}

func (b backend) Faults() *upstream.Faults { return b.app.faults() }

func (backend) History() *history.History { return &process.history }

func (b backend) Decide(decision admission.Decision) { b.app.decided(decision) }

var (
	_ caddy.Provisioner = adminAPI{}
	_ caddy.AdminRouter = adminAPI{}
)

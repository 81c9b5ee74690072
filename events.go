package llmfailover

import (
	"context"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyevents"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// eventBacklog is how many decisions may wait for slow subscribers. Later ones reach only the log and the admin API.
const eventBacklog = 1024

// decided makes a change of state known.
func (a *App) decided(decision admission.Decision) {
	telemetry.LogDecision(a.gateway.Log, decision)
	telemetry.CountDecision(decision)
	process.history.AddDecision(decision)
	// A request may outlive its configuration, whose subscribers are then gone.
	queue := a.events
	if current, ok := accepted(); ok && a.ctx.Err() != nil {
		queue = current.events
	}
	select {
	case queue.waiting <- decision:
	default:
	}
}

// eventQueue keeps the subscribers of Caddy's events app, which run in turn, off the path of requests.
type eventQueue struct {
	origin  caddy.Context
	app     *caddyevents.App
	waiting chan admission.Decision
}

func newEventQueue(ctx caddy.Context) (*eventQueue, error) {
	app, err := ctx.App("events")
	if err != nil {
		return nil, err
	}
	return &eventQueue{origin: ctx, app: app.(*caddyevents.App), waiting: make(chan admission.Decision, eventBacklog)}, nil
}

func (q *eventQueue) deliver(ctx context.Context) {
	for ctx.Err() == nil || len(q.waiting) > 0 {
		select {
		case decision := <-q.waiting:
			q.app.Emit(q.origin, "llm_"+decision.Kind, telemetry.EventData(decision))
		case <-ctx.Done():
		}
	}
}

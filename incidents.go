package llmfailover

import (
	"context"
	"os"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/incident"
)

// incidentStoreTime bounds each call to the store about incidents.
const incidentStoreTime = time.Second

var incidents = incident.Tracker{History: &process.history, Instance: hostName()}

func hostName() string {
	name, _ := os.Hostname() // a report can do without
	return name
}

// reviewTroubles notices that degraded service or an incident has ended when no request does, and keeps the reports stored.
func (a *App) reviewTroubles(ctx context.Context) {
	// The last configuration may have left a change unsaved.
	savedAt := time.Now().Add(-incident.SaveInterval)
	var failing bool
	save := func(now time.Time) {
		bounded, cancel := context.WithTimeout(context.WithoutCancel(ctx), incidentStoreTime)
		defer cancel()
		err := incidents.Save(bounded, a.durable.Reports(), savedAt)
		if err == nil {
			savedAt = now
		} else if !failing {
			a.gateway.Log.Warn("an incident's report cannot be stored yet", zap.Error(err))
		}
		failing = err != nil
	}
	for ticks := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			save(time.Now())
			return
		case now := <-ticks:
			if current, _ := accepted(); current == a {
				incidents.Review(a.troubles(now), a.describeObjectives, now)
			}
			if now.Sub(savedAt) >= incident.SaveInterval {
				save(now)
			}
		}
	}
}

func (a *App) troubles(now time.Time) []admission.Trouble {
	troubles := a.gateway.Router.Troubles(now)
	for _, degraded := range a.gateway.Degraded(now) {
		troubles = append(troubles, admission.Trouble{Model: degraded.Model, Class: degraded.Class})
	}
	return troubles
}

func (a *App) describeObjectives(class string) []string {
	objectives := []string{}
	for _, objective := range a.gateway.Config.Classes[class].Admission.Objectives {
		objectives = append(objectives, objective.String())
	}
	return objectives
}

func (b backend) Incidents(ctx context.Context) ([]incident.Report, error) {
	ctx, cancel := context.WithTimeout(ctx, incidentStoreTime)
	defer cancel()
	return incidents.List(ctx, b.app.durable.Reports(), time.Now())
}

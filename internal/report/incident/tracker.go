package incident

import (
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

const (
	// Kept is the number of reports that a process, and a store, keeps.
	Kept = 100
	// leadUp is how far back the requests that revealed a trouble are looked for.
	leadUp = time.Minute
	// A failure that so many answers in a row have followed is no part of what comes later.
	healthyRun = 20
	// Trouble that returns within relapse is the same incident.
	relapse = time.Minute
	// baseline is the time before an incident with which it is compared.
	baseline = 5 * time.Minute
	// keptDecisions of the first, and as many of the last, stay in a report.
	keptDecisions = 10
)

// Tracker follows one instance's incidents. Troubles that overlap in time make one. It is safe for concurrent use.
type Tracker struct {
	History  *history.History
	Instance string

	mu sync.Mutex
	// reports holds the oldest first. The last may still change.
	reports []Report
	// troubled holds the routes that were in trouble at the last review, each with the time from which it is counted live.
	troubled map[route]time.Time
	// counted holds the routes of the last report, each with the time up to which its requests are in it.
	counted map[route]time.Time
	// lastDecision is the ID of the latest that the last report has considered.
	lastDecision int
}

type route struct{ model, class string }

// Add takes a finished request that the history already has.
func (t *Tracker) Add(request *telemetry.Request) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if since, found := t.troubled[route{request.Model, request.Class}]; found && request.Ended().After(since) {
		t.reports[len(t.reports)-1].count(request)
	}
}

// Review takes what is wrong now. A trouble with no target stands for degraded service. objectives describes a class's.
func (t *Tracker) Review(troubles []admission.Trouble, objectives func(class string) []string, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(troubles) == 0 && len(t.troubled) == 0 {
		return
	}
	if len(t.troubled) == 0 && (len(t.reports) == 0 || now.Sub(t.reports[len(t.reports)-1].Until) > relapse) {
		t.open(now)
	}
	report := &t.reports[len(t.reports)-1]
	report.State, report.Until = Ongoing, now
	if len(troubles) == 0 {
		report.State = Over
	}
	earlier := t.troubled
	t.troubled = make(map[route]time.Time)
	for _, trouble := range troubles {
		report.Targets, report.Models = with(report.Targets, trouble.Target), with(report.Models, trouble.Model)
		if report.class(trouble.Class) == nil {
			report.Classes = append(report.Classes, Class{Name: trouble.Class, Objectives: objectives(trouble.Class)})
		}
		t.troubled[route{trouble.Model, trouble.Class}] = now
	}
	for key := range t.troubled {
		if since, found := earlier[key]; found {
			t.troubled[key] = since
		} else {
			t.catchUp(report, key, now)
		}
	}
	for key := range earlier {
		t.counted[key] = now
	}
	t.takeDecisions(report)
}

func (t *Tracker) open(now time.Time) {
	const uniqueLetters = 4
	id := now.UTC().Format("20060102T150405Z-") + rand.Text()[:uniqueLetters]
	t.reports = append(t.reports, Report{ID: id, Instance: t.Instance, Began: now, Targets: []string{}, Decisions: []history.Decision{}, Answered: []Share{}})
	t.reports = slices.Delete(t.reports, 0, max(0, len(t.reports)-Kept))
	t.counted = make(map[route]time.Time)
}

// catchUp counts a route's requests from the first that met the trouble, since it takes some to reveal one.
func (t *Tracker) catchUp(report *Report, key route, now time.Time) {
	from, relapsed := t.counted[key]
	if from.Before(now.Add(-leadUp)) {
		from = now.Add(-leadUp)
	}
	recent := t.History.Between(key.model, key.class, from, now)
	began := onset(recent, report.Targets, now)
	for i := range recent {
		if !recent[i].Ended().Before(began) {
			report.count(&recent[i])
		}
	}
	if began.Before(report.Began) {
		report.Began = began
	}
	if !relapsed {
		report.class(key.class).Before.Add(t.History.CountsBefore(key.model, key.class, report.Began, baseline))
	}
}

// onset is when the first request came whose attempt at one of the targets failed or was overtaken, with no healthy run since.
func onset(requests []telemetry.Request, targets []string, now time.Time) time.Time {
	slices.SortFunc(requests, func(a, b telemetry.Request) int { return b.Received.Compare(a.Received) })
	began, run := now, 0
	for _, request := range requests {
		at := slices.IndexFunc(request.Attempts, func(a telemetry.Attempt) bool { return slices.Contains(targets, a.Target) })
		switch {
		case run == healthyRun:
			return began
		case at < 0, request.Outcome == telemetry.Refused, request.Outcome == telemetry.ClientLeft:
		case request.Attempts[at].Result == admission.Completed:
			run++
		default:
			began, run = request.Received, 0
		}
	}
	return began
}

// takeDecisions adds the new ones that concern the report's targets or models.
func (t *Tracker) takeDecisions(report *Report) {
	for _, d := range t.History.DecisionsAfter(t.lastDecision) {
		t.lastDecision = d.ID
		concerns := slices.Contains(report.Targets, d.Target) || slices.Contains(report.Models, d.Model)
		if concerns && !d.At.Before(report.Began.Add(-leadUp)) {
			report.Decisions = append(report.Decisions, d)
		}
	}
	if extra := len(report.Decisions) - 2*keptDecisions; extra > 0 {
		report.Decisions = slices.Delete(report.Decisions, keptDecisions, keptDecisions+extra)
	}
}

// with adds a name to a sorted set.
func with(names []string, name string) []string {
	if at, found := slices.BinarySearch(names, name); !found && name != "" {
		return slices.Insert(names, at, name)
	}
	return names
}

// Since returns the reports that have lasted beyond a time, oldest first.
func (t *Tracker) Since(since time.Time) (reports []Report) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, report := range t.reports {
		if report.Until.After(since) {
			reports = append(reports, report.clone())
		}
	}
	return reports
}

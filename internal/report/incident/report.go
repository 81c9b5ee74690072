// Package incident tells the story of each time that traffic was kept from where it belongs.
// A report holds configured names, fixed words and numbers only. Nothing here reads a clock.
package incident

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
)

// State says whether an incident is over.
type State string

// The states. An incident is Interrupted if its instance stopped before the end.
const (
	Ongoing     State = "ongoing"
	Over        State = "over"
	Interrupted State = "interrupted"
)

// Report is one incident, as one instance saw it. Its JSON is stored, so its names are kept for ever.
type Report struct {
	// ID sorts by time.
	ID       string    `json:"id"`
	Instance string    `json:"instance"`
	State    State     `json:"state"`
	Began    time.Time `json:"began"`
	// Until is the last moment at which it is known to have lasted.
	Until time.Time `json:"until"`
	// Targets were in trouble, and Models are the patterns that this affected.
	Targets []string `json:"targets"`
	Models  []string `json:"models"`
	// Decisions holds the first, which give the cause, and the last. Oldest comes first.
	Decisions []history.Decision `json:"decisions"`
	Classes   []Class            `json:"classes"`
	// Answered counts the requests by the target that answered them.
	Answered []Share `json:"answered"`
	// Rescued requests got a whole answer after their first attempt gave none.
	Rescued int `json:"rescued"`
	// ExtraCost is what all attempts cost beyond the same tokens at each request's first choice.
	ExtraCost money.Amount `json:"extra_cost"`
}

// Class holds the affected requests of one class. A lost request counts as failed.
type Class struct {
	Name       string         `json:"name"`
	Objectives []string       `json:"objectives"`
	Before     history.Counts `json:"before"`
	During     history.Counts `json:"during"`
}

// Share is one target's part of the answers.
type Share struct {
	Target   string `json:"target"`
	Requests int    `json:"requests"`
}

func (r *Report) class(name string) *Class {
	if at := slices.IndexFunc(r.Classes, func(c Class) bool { return c.Name == name }); at >= 0 {
		return &r.Classes[at]
	}
	return nil
}

// count takes an affected request, whose class the report has.
func (r *Report) count(request *telemetry.Request) {
	r.ExtraCost = r.ExtraCost.Plus(request.ExtraCost)
	if request.Job || request.Outcome == telemetry.Refused {
		return
	}
	r.class(request.Class).During.Add(history.CountsOf(request))
	if request.Outcome != telemetry.Answered || request.Target == "" {
		return
	}
	if len(request.Attempts) > 1 && request.Attempts[0].Result != admission.Completed {
		r.Rescued++
	}
	at, found := slices.BinarySearchFunc(r.Answered, request.Target, func(s Share, name string) int { return cmp.Compare(s.Target, name) })
	if !found {
		r.Answered = slices.Insert(r.Answered, at, Share{Target: request.Target})
	}
	r.Answered[at].Requests++
}

func (r Report) clone() Report {
	r.Targets, r.Models, r.Decisions = slices.Clone(r.Targets), slices.Clone(r.Models), slices.Clone(r.Decisions)
	r.Classes, r.Answered = slices.Clone(r.Classes), slices.Clone(r.Answered)
	return r
}

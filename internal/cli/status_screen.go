package cli

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

const (
	shownDecisions = 5
	// Tables are drawn for the models in use, up to mostModels, and for idle ones to make up fewModels.
	fewModels, mostModels = 3, 6
)

// drawStatus puts first what a reader must not miss. Unless all is set, it folds what is idle and well.
func drawStatus(report status.Report, all bool) *screen {
	s := new(screen)
	drawAlerts(s, report)
	s.gap()
	drawSummary(s, report)

	drawModels(s, report, all)
	drawJobs(s, report.Jobs)
	drawSpend(s, report.Spend, all)
	drawDecisions(s, report)
	return s
}

// drawModels starts with the models in use and, among those, the ones in trouble.
func drawModels(s *screen, report status.Report, all bool) {
	var byUrgency [4][]modelLineups
	for _, m := range groupByModel(report.Lineups) {
		place := 0
		if !slices.ContainsFunc(m, isActive) {
			place += 2
		}
		if !m.inTrouble() {
			place++
		}
		byUrgency[place] = append(byUrgency[place], m)
	}
	room := min(max(len(byUrgency[0])+len(byUrgency[1]), fewModels), mostModels)
	for place, label := range []string{"More models in trouble: ", "More models in use: ", "Idle models in trouble: ", "Idle models: "} {
		var folded []string
		for _, m := range byUrgency[place] {
			room--
			if all || room >= 0 {
				s.gap()
				m.draw(s, report, all)
			} else {
				folded = append(folded, m[0].Model)
			}
		}
		if len(folded) > 0 {
			s.gap()
			s.para(label, "%s (--all shows them)", someOf(folded))
		}
	}
}

func drawSummary(s *screen, report status.Report) {
	byClass := map[string]history.Counts{}
	for _, l := range report.Lineups {
		if sum := byClass[l.Class]; l.Traffic.Requests > 0 {
			sum.Add(l.Traffic)
			byClass[l.Class] = sum
		}
	}
	where := ""
	if report.LocalRegion != "" {
		where = " in " + report.LocalRegion
	}
	if len(byClass) == 0 {
		s.para("", "%s%s. Last minute: no requests.", report.At.Format(time.DateTime+" -0700"), where)
	} else {
		s.para("", "%s%s. Last minute:", report.At.Format(time.DateTime+" -0700"), where)
	}
	for _, class := range slices.Sorted(maps.Keys(byClass)) {
		s.para("  "+class+": ", "%s", describeTraffic(byClass[class]))
	}
	s.para("", "Under each class: > first choice, standing, share of the last minute's requests, measured tail.")
}

func describeTraffic(c history.Counts) string {
	text := fmt.Sprintf("%s, %d failed, %d missed", counted(c.Requests, "request"), c.Failed, c.Missed)
	if c.Degraded > 0 {
		text += fmt.Sprintf(", %d degraded", c.Degraded)
	}
	return text
}

func drawJobs(s *screen, jobs status.Jobs) {
	if len(jobs.Classes) == 0 {
		return
	}
	s.gap()
	s.para("", "Jobs")
	for _, c := range jobs.Classes {
		age := ""
		if c.Queued > 0 {
			age = ", the oldest for " + briefMillis(c.Oldest)
		}
		if c.WaitsFor != "" {
			age += ". They wait because " + c.WaitsFor
		}
		s.para("  "+c.Class+": ", "%d running, %d queued%s", c.Running, c.Queued, age)
	}
}

func drawDecisions(s *screen, report status.Report) {
	s.gap()
	if len(report.Decisions) == 0 {
		s.para("", "No decisions since Caddy started.")
		return
	}
	s.para("", "Latest decisions, newest first")
	for _, d := range report.Decisions[:min(len(report.Decisions), shownDecisions)] {
		subject := strings.Join(nonEmpty(d.Target, d.Kind), " ")
		if scope := nonEmpty(d.Model, d.Class); len(scope) > 0 {
			subject += " (" + strings.Join(scope, ", ") + ")"
		}
		reason := d.Reason
		if d.Kind == "shifted" && d.Predicted > 0 {
			reason += "; tail predicted " + briefMillis(d.Predicted)
			if d.Measured > 0 {
				reason += ", measured " + briefMillis(d.Measured)
			}
		}
		s.para(fmt.Sprintf("  %8s ago  ", ago(d.At, report.At)), "%s: %s", subject, reason)
	}
}

func nonEmpty(texts ...string) []string {
	return slices.DeleteFunc(texts, func(text string) bool { return text == "" })
}

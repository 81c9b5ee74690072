package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

// stuckAfter is how long jobs may wait, with none running, before that is an alert.
const stuckAfter = 5 * time.Second

func alert(s *screen, label, format string, args ...any) {
	s.para(fmt.Sprintf("!! %-16s", label), format, args...)
}

func drawAlerts(s *screen, report status.Report) {
	var drained []string
	for _, t := range report.Targets {
		if t.Fault != nil {
			drawFault(s, t, ago(report.At, t.Fault.Until))
		}
		if t.Drained {
			drained = append(drained, fmt.Sprintf("%s (%d in flight)", t.Name, t.InFlight))
		}
	}
	drawDegraded(s, report)
	drawStranded(s, report.Lineups)
	drawBudgetAlerts(s, report)
	if report.Store.Error != "" {
		alert(s, "STORE FAILING", "%s: %s. Jobs and pinned requests get 503; other traffic goes on.", report.Store.Kind, strings.TrimSuffix(report.Store.Error, "."))
	}
	for _, c := range report.Jobs.Classes {
		if c.Running == 0 && c.WaitsFor != "" && c.Oldest.Duration() >= stuckAfter {
			alert(s, "JOBS WAITING", "%d of class %s, the oldest for %s, and none runs", c.Queued, c.Class, briefMillis(c.Oldest))
		}
	}
	if len(drained) > 0 {
		alert(s, "DRAINED", "%s", someOf(drained))
	}
}

// drawDegraded gives one alert for each class, dated by the model that has been degraded longest.
func drawDegraded(s *screen, report status.Report) {
	models, first := map[string][]string{}, map[string]status.Degraded{}
	for _, d := range report.Degraded {
		if models[d.Class] == nil || d.Since.Before(first[d.Class].Since) {
			first[d.Class] = d
		}
		models[d.Class] = append(models[d.Class], d.Model)
	}
	for _, class := range slices.Sorted(maps.Keys(models)) {
		steps := cmp.Or(strings.Join(first[class].Steps, ", "), "it has no degrade steps, so the likeliest target is tried")
		alert(s, "DEGRADED", "class %s on %s, for %s: %s", class, someOf(models[class]), ago(first[class].Since, report.At), steps)
	}
}

// drawStranded names the lineups in which no target is admitted.
func drawStranded(s *screen, lineups []status.Lineup) {
	var stranded []string
	for _, m := range groupByModel(lineups) {
		var classes []string
		for _, l := range m.activeClasses() {
			if l.Choice == "" {
				classes = append(classes, l.Class)
			}
		}
		if len(classes) == len(m) {
			stranded = append(stranded, m[0].Model)
		} else if len(classes) > 0 {
			stranded = append(stranded, fmt.Sprintf("%s (%s)", m[0].Model, strings.Join(classes, ", ")))
		}
	}
	if len(stranded) > 0 {
		alert(s, "NONE ADMITTED", "for %s", someOf(stranded))
	}
}

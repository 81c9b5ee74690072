package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

func drawExplanation(e status.Explanation) *screen {
	s := new(screen)
	field := func(label, format string, args ...any) { s.para(fmt.Sprintf("%-10s", label), format, args...) }
	streamed := "not streamed"
	if e.Stream {
		streamed = "streamed"
	}
	field("Request", "%s, %s, %s, about %d prompt tokens", e.Model, cmp.Or(e.API, "a passed route"), streamed, e.PromptTokens)
	if e.Tenant != "" {
		field("Tenant", "%s", e.Tenant)
	}
	field("Class", "%s: %s", e.Class, describeObjectives(e.Objectives))
	if limits := describeLimits(e); len(limits) > 0 {
		field("Limits", "%s", strings.Join(limits, "; "))
	}
	field("Plan", "%s", describeChoice(e.Plan))
	if e.Choice == "" && len(e.Ladder) > 0 {
		field("Degrade", "%s", strings.Join(e.Ladder, ", "))
	}
	for _, a := range e.Targets {
		s.gap()
		drawAssessment(s, a, e.Plan)
	}
	return s
}

func describeObjectives(objectives []status.Objective) string {
	var texts []string
	for _, o := range objectives {
		texts = append(texts, o.String())
	}
	return cmp.Or(strings.Join(texts, ", "), "no objective")
}

func describeLimits(e status.Explanation) (limits []string) {
	for _, r := range e.Requirements {
		limits = append(limits, r.Key+" must be "+strings.Join(r.Values, " or "))
	}
	if e.SameRegion {
		limits = append(limits, "it may not leave its region")
	}
	if e.NoFailover {
		limits = append(limits, "it may not fail over")
	}
	return limits
}

func describeChoice(p status.Plan) string {
	text := "NO TARGET IS ADMITTED."
	switch {
	case p.Backup != "":
		text = fmt.Sprintf("Goes to %s, and to %s too after %s.", p.Choice, p.Backup, briefMillis(p.HedgeAfter))
	case p.Choice != "":
		text = fmt.Sprintf("Goes to %s, with no hedge.", p.Choice)
	}
	if p.Transition > 0 {
		text += fmt.Sprintf(" Admission is looser for another %s.", briefMillis(p.Transition))
	}
	return text
}

func drawAssessment(s *screen, a status.Assessment, plan status.Plan) {
	role := ""
	switch a.Target {
	case plan.Choice:
		role = ", first choice"
	case plan.Backup:
		role = ", backup"
	}
	s.para("", "%s: %s%s", a.Target, standing(a), role)
	for _, v := range a.Verdicts {
		word := "pass"
		if !v.Pass {
			word = "FAIL"
		}
		s.para(fmt.Sprintf("  %s  %-11s", word, v.Gate), "%s", v.Reason)
	}
	if b := a.Budget; b != nil {
		s.para(fmt.Sprintf("%8s%-11s", "", "budget"), "network %s + queue and prefill %s + streaming %s + reserve %s against %s, from %d samples; headroom %s",
			briefMillis(b.Network), briefMillis(b.QueueAndPrefill), briefMillis(b.Streaming), briefMillis(b.Reserve), b.Objective, b.Samples, briefMillis(b.Headroom))
	}
}

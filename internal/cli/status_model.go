package cli

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

// shownTargets is the most rows in a table without --all.
const shownTargets = 10

// modelLineups holds one model pattern's lineups, one for each class.
type modelLineups []status.Lineup

func groupByModel(lineups []status.Lineup) (models []modelLineups) {
	for i, l := range lineups {
		if i == 0 || l.Model != lineups[i-1].Model {
			models = append(models, nil)
		}
		models[len(models)-1] = append(models[len(models)-1], l)
	}
	return models
}

func isActive(l status.Lineup) bool { return l.InUse || l.Degraded || l.Traffic.Requests > 0 }

// activeClasses gives them all while none is active.
func (m modelLineups) activeClasses() modelLineups {
	if !slices.ContainsFunc(m, isActive) {
		return m
	}
	return slices.DeleteFunc(slices.Clone(m), func(l status.Lineup) bool { return !isActive(l) })
}

func (m modelLineups) inTrouble() bool {
	return slices.ContainsFunc(m.activeClasses(), func(l status.Lineup) bool {
		return l.Degraded || l.Choice == "" || l.Traffic.Failed > 0 ||
			slices.ContainsFunc(l.Targets, func(s status.Seat) bool { return isTroubled(s.Assessment) })
	})
}

// failing returns the first gate that fails. Any after it are usually its symptoms.
func failing(a status.Assessment) (status.Verdict, bool) {
	if i := slices.IndexFunc(a.Verdicts, func(v status.Verdict) bool { return !v.Pass }); i >= 0 {
		return a.Verdicts[i], true
	}
	return status.Verdict{}, false
}

// isTroubled leaves out a target that only policy holds back.
func isTroubled(a status.Assessment) bool {
	return slices.ContainsFunc(a.Verdicts, func(v status.Verdict) bool { return !v.Pass && v.Gate != admission.GatePolicy })
}

func (m modelLineups) draw(s *screen, report status.Report, all bool) {
	classes := m
	if !all {
		classes = m.activeClasses()
	}
	targets, folded := classes.pickTargets(all)
	s.para("Model ", "%s", m[0].Model)
	s.table(classes.columns(report, targets))
	if len(folded) > 0 {
		s.para("  Not shown: ", "%s (--all shows them)", classes.describeFolded(folded))
	}
	if unlisted := m[0].ServingTargets - len(m[0].Targets); unlisted > 0 {
		s.para("  Not listed: ", "%s (explain --model shows them)", counted(unlisted, "more target"))
	}
	for _, l := range classes {
		s.para("  "+l.Class+": ", "%s", describeLineup(l))
		if hint := l.Suggestion; hint != nil {
			s.para("    Suggested: ", "%s. The %s at %s is %s, and this leaves time for a backup.", hint.Objective, hint.Objective.Percentile, hint.Target, briefMillis(hint.Tail))
		}
	}
	for _, target := range targets {
		classes.drawReasons(s, target)
	}
	if len(classes) < len(m) {
		var idle []string
		for _, l := range m {
			if !isActive(l) {
				idle = append(idle, l.Class)
			}
		}
		s.para("  Idle classes: ", "%s", someOf(idle))
	}
}

func seatOf(l status.Lineup, target string) (status.Seat, bool) {
	if i := slices.IndexFunc(l.Targets, func(s status.Seat) bool { return s.Target == target }); i >= 0 {
		return l.Targets[i], true
	}
	return status.Seat{}, false
}

// pickTargets keeps, in order of placement, the first choices, then those in trouble, the backups and the busiest.
func (m modelLineups) pickTargets(all bool) (shown, folded []string) {
	var placed []string
	interest := map[string]float64{}
	for _, l := range m {
		for _, seat := range l.Targets {
			if _, seen := interest[seat.Target]; !seen {
				placed = append(placed, seat.Target)
			}
			score := seat.Share
			switch {
			case seat.Target == l.Choice:
				score += 4
			case seat.Share >= 1.0/shownTargets:
				score += 3
			case isTroubled(seat.Assessment):
				score += 2
			case seat.Target == l.Backup:
				score++
			case seat.Admitted:
				score += 0.5
			}
			interest[seat.Target] = max(interest[seat.Target], score)
		}
	}
	if all || len(placed) <= shownTargets {
		return placed, nil
	}
	ranked := slices.Clone(placed)
	slices.SortStableFunc(ranked, func(a, b string) int { return cmp.Compare(interest[b], interest[a]) })
	folded = ranked[shownTargets:]
	return slices.DeleteFunc(placed, func(target string) bool { return slices.Contains(folded, target) }), folded
}

// describeFolded counts targets by their standing, taking a failure in any class before a pass.
func (m modelLineups) describeFolded(targets []string) string {
	counts := map[string]int{}
	for _, target := range targets {
		word := "admitted"
		for _, l := range m {
			if seat, ok := seatOf(l, target); ok && !seat.Admitted {
				word = standing(seat.Assessment)
			}
		}
		counts[word]++
	}
	var parts []string
	for _, word := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%d %s", counts[word], word))
	}
	return strings.Join(parts, ", ")
}

func describeLineup(l status.Lineup) string {
	text := describeObjectives(l.Objectives) + ". " + describeChoice(l.Plan)
	if l.Degraded {
		text = "DEGRADED. " + text
	}
	if l.HedgeBudget < 1 && l.HedgeBurst > 0 {
		text += " THE HEDGE BUDGET IS SPENT."
	}
	if l.Traffic.Requests > 0 {
		text += " Last minute: " + describeTraffic(l.Traffic) + "."
	}
	return text
}

// drawReasons gives each failing gate's sentence once, with the classes for which it holds.
func (m modelLineups) drawReasons(s *screen, target string) {
	var verdicts []status.Verdict
	classes := map[status.Verdict][]string{}
	for _, l := range m {
		seat, _ := seatOf(l, target)
		for _, v := range seat.Verdicts {
			if v.Pass || v.Code == "use_on" || v.Code == "drained" { // their word in the table says it all
				continue
			}
			if classes[v] == nil {
				verdicts = append(verdicts, v)
			}
			classes[v] = append(classes[v], l.Class)
			// The health of a target that policy holds back says whether it could be used.
			if v.Gate != admission.GatePolicy {
				break
			}
		}
	}
	for _, v := range verdicts {
		scope := ""
		if len(classes[v]) < len(m) {
			scope = " for " + strings.Join(classes[v], ", ")
		}
		s.para("  ! "+target+" ", "fails %s%s: %s", v.Gate, scope, v.Reason)
	}
}

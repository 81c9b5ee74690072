package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
)

func (m modelLineups) columns(report status.Report, targets []string) [][]string {
	names, regions, loads := []string{"TARGET"}, []string{"REGION"}, []string{"IN FLIGHT"}
	for _, name := range targets {
		target, _ := report.Target(name)
		load := strconv.Itoa(target.InFlight)
		if seat, _ := seatOf(m[0], name); seat.Slots > 0 {
			load += "/" + strconv.Itoa(seat.Slots)
		}
		if target.Fault != nil {
			name += " [FAULT]"
		}
		names, regions, loads = append(names, name), append(regions, cmp.Or(target.Region, "-")), append(loads, load)
	}
	columns := [][]string{names, regions, loads}
	for _, l := range m {
		columns = append(columns, classColumn(l, targets))
	}
	return columns
}

func classColumn(l status.Lineup, targets []string) []string {
	widest := 0
	for _, target := range targets {
		seat, _ := seatOf(l, target)
		widest = max(widest, width(standing(seat.Assessment)))
	}
	column := []string{"  " + l.Class}
	for _, target := range targets {
		seat, _ := seatOf(l, target)
		mark := " "
		if target == l.Choice {
			mark = ">"
		}
		cell := fmt.Sprintf("%s %-*s", mark, widest, standing(seat.Assessment))
		if l.Traffic.Requests > 0 {
			cell += fmt.Sprintf(" %4s", percent(seat.Share))
		}
		if seat.Budget != nil {
			cell += fmt.Sprintf(" %6s", briefMillis(seat.Budget.Tail))
		}
		column = append(column, cell)
	}
	return column
}

// percent never rounds some traffic to none, or most of it to all.
func percent(share float64) string {
	switch {
	case share > 0 && share < 0.01:
		return "<1%"
	case share > 0.99 && share < 1:
		return "99%"
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}

// standing is one word, in capitals for a target that is passed over.
func standing(a status.Assessment) string {
	verdict, fails := failing(a)
	switch {
	case verdict.Code == "use_on" && !isTroubled(a):
		return "standby"
	case verdict.Code == "ramping":
		return "recovering"
	case fails:
		return strings.ToUpper(verdict.Code)
	case a.State == admission.Excluded:
		return "on trial"
	case a.State == admission.Recovering:
		return "recovering"
	case !a.Proven:
		return "unproven"
	}
	return "ok"
}

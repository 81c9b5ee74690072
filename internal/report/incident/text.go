package incident

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
)

// fact is one line of a written report.
type fact struct{ label, text string }

// Text writes reports for a terminal.
func Text(reports []Report) string {
	return write(reports, "%s\n", func(f fact) string { return fmt.Sprintf("  %-10s %s\n", f.label, printable(f.text)) }, printable)
}

// Markdown writes reports for a ticket or a review.
func Markdown(reports []Report) string {
	return write(reports, "## %s\n\n", func(f fact) string { return fmt.Sprintf("- **%s:** %s\n", f.label, unmarked(f.text)) }, unmarked)
}

func write(reports []Report, heading string, line func(fact) string, escape func(string) string) string {
	if len(reports) == 0 {
		return "No incident is on record.\n"
	}
	written := make([]string, len(reports))
	for i, report := range reports {
		written[i] = fmt.Sprintf(heading, escape(fmt.Sprintf("Incident %s on %s", report.ID, report.Instance)))
		for _, f := range report.facts() {
			written[i] += line(f)
		}
	}
	return strings.Join(written, "\n")
}

func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if strconv.IsPrint(r) {
			return r
		}
		return '\uFFFD'
	}, text)
}

var markup = regexp.MustCompile("[\\\\`*_\\[\\]<>&|~]")

func unmarked(text string) string { return markup.ReplaceAllString(printable(text), `\$0`) }

func (r Report) facts() []fact {
	facts := []fact{{"When", r.span()}, {"Models", strings.Join(r.Models, ", ")}, {"Why", r.cause()}, {"Answered", r.shares()}}
	var during history.Counts
	for _, class := range r.Classes {
		during.Add(class.During)
		facts = append(facts, fact{"Objective", fmt.Sprintf("class %s (%s): %s before, %s during",
			class.Name, strings.Join(class.Objectives, ", "), attainment(class.Before), attainment(class.During))})
	}
	facts = append(facts,
		fact{"Requests", fmt.Sprintf("%d in all, %d rescued, %d degraded, %d lost", during.Requests, r.Rescued, during.Degraded, during.Failed)},
		fact{"Cost", r.ExtraCost.Short() + " beyond staying home"})
	for _, d := range r.Decisions {
		subject := cmp.Or(d.Target, "class "+d.Class)
		facts = append(facts, fact{d.At.UTC().Format(time.TimeOnly), fmt.Sprintf("%s %s: %s", subject, strings.ReplaceAll(d.Kind, "_", " "), d.Reason)})
	}
	return facts
}

func (r Report) span() string {
	span := fmt.Sprintf("%s to %s UTC, %s", r.Began.UTC().Format(time.DateTime), r.Until.UTC().Format(time.DateTime), r.Until.Sub(r.Began).Round(time.Second))
	switch r.State {
	case Ongoing:
		return span + " so far"
	case Interrupted:
		return span + ", until the instance stopped"
	}
	return span
}

func (r Report) cause() string {
	if at := slices.IndexFunc(r.Decisions, func(d history.Decision) bool { return d.Level != "info" && slices.Contains(r.Targets, d.Target) }); at >= 0 {
		return r.Decisions[at].Target + ": " + r.Decisions[at].Reason
	}
	if len(r.Targets) == 0 {
		return "no target could keep the objective, so service was degraded"
	}
	return strings.Join(r.Targets, ", ") + " was already out when requests came"
}

func (r Report) shares() string {
	parts := make([]string, len(r.Answered))
	for i, share := range r.Answered {
		parts[i] = fmt.Sprintf("%d by %s", share.Requests, share.Target)
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

// attainment rounds down, so that a miss never reads as 100%.
func attainment(counts history.Counts) string {
	if counts.Requests == 0 {
		return "no requests"
	}
	return fmt.Sprintf("%g%% of %d met", float64(1000*(counts.Requests-counts.Missed)/counts.Requests)/10, counts.Requests)
}

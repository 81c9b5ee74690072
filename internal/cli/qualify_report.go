package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/qualify"
)

func withCommas(n int) string { return humanize.Comma(int64(n)) }

func describePlan(p *qualify.Plan) string {
	var text strings.Builder
	levels := make([]string, len(p.Levels))
	for i, level := range p.Levels {
		levels[i] = strconv.Itoa(level)
	}
	say(&text, "Target %s at %s: model %q, API %s.\n", p.Target, p.Host, p.UpstreamModel, p.API)
	say(&text, "Prompts of about %s tokens, with answers of up to %s.\n", withCommas(p.PromptTokens), withCommas(p.OutputTokens))
	say(&text, "Steps of %s at once, until a limit shows. Live traffic on this target will feel them.\n", strings.Join(levels, ", "))
	say(&text, "All steps would spend %s requests and about %s tokens, and fetch /models %d times.\n", withCommas(p.Requests), withCommas(p.Tokens), qualify.LinkRequests)
	say(&text, "It will not spend more than %s requests or %s tokens.\n", withCommas(p.Limits.Requests), withCommas(p.Limits.Tokens))
	return text.String()
}

func writeQualifyReport(w io.Writer, r *qualify.Report) error {
	// Each blank line ends a table.
	text := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	if l := r.Latency; l != nil {
		say(text, "\nThe median request to the idle target:\n")
		say(text, "  new connection\tnetwork\tserver\tunseen prompt\tstreaming\n")
		say(text, "  %s\t%s\t%s\t%s\t%s\n", l.Connection, l.Network, l.Server, l.ColdPrompt, l.Streaming)
	}
	writeQualifySteps(text, r.Steps)
	writeQualifyClasses(text, r.Classes)
	if len(r.Suggested) > 0 {
		say(text, "\nSuggested objectives for requests of this size, with time for a backup:\n")
	}
	for _, s := range r.Suggested {
		say(text, "  %s\tthe measured p95 is %s, with %d in flight\n", s.Objective, s.Measured, s.Concurrency)
	}

	say(text, "\nSpent %s requests and at most %s tokens.\n", withCommas(r.Spent.Requests), withCommas(r.Spent.Tokens))
	if r.Dropped > 0 {
		say(text, "%s of them were sent again, because the target closed a connection as it was reused.\n", withCommas(r.Dropped))
	}
	if r.RequestLimit > 0 {
		say(text, "Its headers name a rate limit of %s requests.\n", withCommas(r.RequestLimit))
	}
	if r.TokenLimit > 0 {
		say(text, "Its headers name a rate limit of %s tokens.\n", withCommas(r.TokenLimit))
	}
	found := r.Finding
	say(text, "%s\n", found.Reason)
	if found.Failure != nil {
		say(text, "The failure was %s\n", found.Failure)
	}
	switch {
	case found.Capacity == 0:
		say(text, "There is no capacity to configure from this test.\n")
	case r.ConfiguredCapacity == 0:
		say(text, "Configure: capacity %d\n", found.Capacity)
	default:
		say(text, "Configure: capacity %d (the config has %d)\n", found.Capacity, r.ConfiguredCapacity)
	}
	return text.Flush()
}

func writeQualifySteps(w io.Writer, steps []qualify.Step) {
	tail := func(t qualify.Tail) string {
		if t.P95 == 0 {
			return "-"
		}
		return fmt.Sprintf("%s / %s", t.P50, t.P95)
	}
	say(w, "\nSteps, with p50 / p95 to the first token (cold: new connection and prompt; moved: new prompt):\n")
	say(w, "  in flight\tstreaming\trequests\tfailed\tcold\tmoved\twarm\twhole answer\ttokens/s\n")
	for _, s := range steps {
		streaming, requests := "-", strconv.Itoa(s.Requests)
		if s.AtOnce > 0 {
			streaming = strconv.Itoa(s.AtOnce)
		}
		if !s.Complete {
			requests += ", ended early"
		}
		say(w, "  %d\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%.0f\n", s.Concurrency, streaming, requests, s.Failed,
			tail(s.Cold), tail(s.Moved), tail(s.Warm), tail(s.Total), s.TokensPerSecond)
	}
}

func writeQualifyClasses(w io.Writer, classes []qualify.Class) {
	if len(classes) == 0 {
		return
	}
	say(w, "\nThe latency budget of each class:\n")
	say(w, "  class\tin flight\tobjective\tnetwork\tqueue and prefill\tstreaming\treserve\tclient network\tspare\n")
	for _, c := range classes {
		if b := c.Budget; b != nil {
			say(w, "  %s\t%d\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", c.Name, c.Concurrency, b.Objective, b.Network, b.QueueAndPrefill, b.Streaming, b.Reserve, b.ClientNetwork, b.Spare)
		}
	}
	say(w, "\nAs a fallback:\n")
	for _, c := range classes {
		load := "no --rate"
		if c.Rate > 0 {
			load = fmt.Sprintf("at %g/s", c.Rate)
		}
		say(w, "  %s\t%s\t%s\t%s\n", c.Name, load, c.Verdict, c.Reason)
	}
}

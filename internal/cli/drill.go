package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
)

type drillFlags struct {
	settings    drill.Settings
	trace       string
	stock, json bool
}

func drillCommand() *cobra.Command {
	f := drillFlags{settings: drill.DefaultSettings()}
	cmd := &cobra.Command{
		Use:     "drill [INCIDENT]...",
		Short:   "Measures the proxy through simulated incidents",
		Long:    drillHelp(),
		Example: "  caddy llm-failover drill stall flapping --stock",
		RunE:    f.run,
	}
	flags, s := cmd.Flags(), &f.settings
	flags.Float64Var(&s.Rate, "rate", s.Rate, "requests a second")
	flags.DurationVar(&s.Objective, "objective", s.Objective, "the objective for the p95 of --metric")
	flags.StringVar((*string)(&s.Metric), "metric", string(s.Metric), "what the objective bounds: ttft, total, or none to leave the plugin its default")
	flags.DurationVar(&s.Calm, "calm", s.Calm, "the length of the calm before the incident")
	flags.DurationVar(&s.Incident, "incident", s.Incident, "the length of the incident")
	flags.DurationVar(&s.Recovery, "recovery", s.Recovery, "the longest wait for traffic to come home and jobs to complete")
	flags.DurationVar(&s.Answer, "answer", s.Answer, "how long an average answer streams")
	flags.DurationVar(&s.FirstToken, "first-token", s.FirstToken, "a healthy region's median first-token time, without network and prefill")
	flags.Uint64Var(&s.Seed, "seed", s.Seed, "the seed of the arrivals, prompts and regions")
	flags.BoolVar(&s.Gauges, "gauges", false, "let the plugin read the regions' queue gauges")
	flags.BoolVar(&s.PluginDefaults, "defaults", s.PluginDefaults, "use the plugin's default probes and hysteresis; --defaults=false gives 500ms probes and a 3s dwell and ramp")
	flags.BoolVar(&f.stock, "stock", false, "also play each incident through stock reverse_proxy")
	flags.StringVar(&f.trace, "trace", "", "replay arrivals and sizes from an Azure CSV or Mooncake JSONL `file`")
	flags.Float64Var(&s.Speedup, "speedup", s.Speedup, "replay the trace this many times faster")
	flags.BoolVar(&f.json, "json", false, "print JSON instead of a table")
	return cmd
}

func drillHelp() string {
	var help strings.Builder
	help.WriteString(`Plays incidents through the proxy, under steady load, against a simulated local
region and two that are 80 and 200 ms away. It needs no keys or network.

The score covers the requests sent during the incident or under way at its
onset. One is lost if it gets no whole answer, and missed if it is lost or
breaks the objective. A route change is another region taking two thirds of the
recent first attempts, at any time in the run. A batch request is lost if it
gets neither its answer nor a job.

The incidents from "freeze" on have a rate, lengths and an objective of their
own, mostly none. A flag that you give overrides them.

Incidents (all of them when none is named):
`)
	for _, incident := range drill.Incidents() {
		say(&help, "\n  %-27s %s", incident.Name, incident.Summary)
	}
	return help.String()
}

func (f *drillFlags) run(cmd *cobra.Command, names []string) error {
	incidents, err := drill.Select(names)
	if err != nil {
		return err
	}
	if f.settings, err = f.resolve(cmd.Flags().Changed); err != nil {
		return err
	}
	ctx, stop := untilInterrupted(cmd)
	defer stop()

	// Whatever finished is worth printing, even after an interruption.
	results, err := f.play(ctx, incidents, cmd.Flags().Changed, cmd.ErrOrStderr())
	if ctx.Err() != nil && err != nil {
		err = errors.New("the drill was interrupted")
	}
	switch {
	case len(results) == 0:
		return err
	case f.json:
		return errors.Join(err, writeJSON(cmd.OutOrStdout(), *f, results))
	}
	return errors.Join(err, writeTable(cmd.OutOrStdout(), results))
}

// resolve applies the flags that depend on one another.
func (f *drillFlags) resolve(given func(flag string) bool) (drill.Settings, error) {
	s := f.settings
	switch err := s.Validate(); {
	case err != nil:
		return s, err
	case !given("trace") && given("speedup"):
		return s, errors.New("--speedup needs --trace; use --rate to change the generated load")
	case !given("trace"):
		return s, nil
	case given("rate"):
		return s, errors.New("a trace sets its own rate; use --speedup instead of --rate")
	}
	file, err := os.Open(f.trace)
	if err != nil {
		return s, fmt.Errorf("--trace: %w", err)
	}
	s.Trace, err = drill.ReadTrace(f.trace, file)
	return s, errors.Join(err, file.Close())
}

func (f *drillFlags) play(ctx context.Context, incidents []drill.Incident, given func(flag string) bool, progress io.Writer) ([]drill.Result, error) {
	proxies := []drill.Proxy{drill.Plugin}
	if f.stock {
		proxies = append(proxies, drill.Stock)
	}
	var results []drill.Result
	for _, incident := range incidents {
		for _, proxy := range proxies {
			say(progress, "[%d/%d] %s (%s): %s\n", len(results)+1, len(incidents)*len(proxies), incident.Name, proxy, incident.Summary)
			result, err := drill.Run(ctx, incident.Adapt(f.settings, given), incident, proxy, func(p drill.Progress) {
				say(progress, "%6ds  %-8s  sent %d, missed %d, first choice %s\n", p.Elapsed/time.Second, p.Phase, p.Sent, p.Missed, p.FirstChoice)
			})
			if err != nil {
				return results, err
			}
			say(progress, "         missed %d of %d during the incident\n", result.Missed, result.Requests)
			results = append(results, result)
		}
	}
	return results, nil
}

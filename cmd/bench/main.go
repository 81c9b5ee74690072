// Command bench compares the cost of this plugin, a bare reverse_proxy and nginx.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/bench"
)

type settings struct {
	bench.Options
	workloads, proxies []string
	scaling, json      bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := command().ExecuteContext(ctx)
	if stop(); err != nil {
		os.Exit(1)
	}
}

func command() *cobra.Command {
	var s settings
	cmd := &cobra.Command{Use: "bench", Long: help(), Args: cobra.NoArgs, SilenceUsage: true, RunE: s.run}
	flags := cmd.Flags()
	flags.StringSliceVar(&s.workloads, "workloads", nil, "the workloads' `names` (default: all but those for scaling)")
	flags.BoolVar(&s.scaling, "scaling", false, "add the workloads that show how cost grows")
	flags.StringSliceVar(&s.proxies, "proxies", nil, "`names` among plugin, caddy and nginx (default: all that are installed)")
	flags.IntVar(&s.Rounds, "rounds", 5, "the number of turns that each proxy gets")
	flags.DurationVar(&s.Turn, "turn", 1200*time.Millisecond, "the length of a turn")
	flags.StringVar(&s.Caddy, "caddy", "", "the `path` of a Caddy with the plugin (default: build cmd/caddy)")
	flags.StringVar(&s.ProfileDir, "profile", "", "save the plugin's CPU and heap profiles in this `directory`")
	flags.BoolVar(&s.json, "json", false, "print JSON instead of a table")
	return cmd
}

func help() string {
	var text strings.Builder
	fmt.Fprintf(&text, `Runs the plugin, a bare reverse_proxy from the same binary, and nginx in turn, on
loopback, between %d clients and an instant upstream. It reports each proxy's CPU
per request, what it adds to the first token, and its memory. It needs Linux.

Workloads, with answers of 20 tokens unless stated:
`, bench.Clients)
	for _, w := range bench.Workloads() {
		if fmt.Fprintf(&text, "\n  %-13s %s", w.Name, w.Summary); w.Scaling {
			text.WriteString(" (scaling)")
		}
	}
	return text.String()
}

func (s *settings) run(cmd *cobra.Command, _ []string) (err error) {
	if s.Rounds < 1 || s.Turn <= 0 {
		return errors.New("--rounds and --turn must be above 0")
	}
	if s.Workloads, err = bench.SelectWorkloads(s.workloads, s.scaling); err != nil {
		return err
	}
	if s.Proxies, s.Nginx, err = bench.SelectProxies(s.proxies); err != nil {
		return err
	}
	if s.Nginx == "" && len(s.proxies) == 0 {
		cmd.PrintErrln("nginx is not on PATH, so it is left out.")
	}
	if s.Caddy == "" {
		dir, err := os.MkdirTemp("", "llm-failover-bench")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		cmd.PrintErrln("Building cmd/caddy.")
		if s.Caddy, err = bench.BuildCaddy(cmd.Context(), dir); err != nil {
			return err
		}
	}
	s.OnRound = func(workload string, round int) { cmd.PrintErrf("%s: round %d of %d\n", workload, round, s.Rounds) }

	// Whatever finished is worth printing, even after an interruption.
	results, err := bench.Run(cmd.Context(), s.Options)
	if err != nil && cmd.Context().Err() != nil {
		err = errors.New("the benchmark was interrupted")
	}
	switch {
	case len(results) == 0:
		return err
	case !s.json:
		return errors.Join(err, bench.WriteTable(cmd.OutOrStdout(), results))
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return errors.Join(err, encoder.Encode(report{runtime.NumCPU(), bench.Clients, s.Rounds, s.Turn.String(), results}))
}

// report carries the settings beside the results, so that a saved one can be reproduced.
type report struct {
	CPUs    int            `json:"cpus"`
	Clients int            `json:"clients"`
	Rounds  int            `json:"rounds"`
	Turn    string         `json:"turn"`
	Results []bench.Result `json:"results"`
}

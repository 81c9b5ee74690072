package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/drill"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/sim"
)

// The demo sends a round of calls each second, with answers short enough to
// end within it.
const (
	roundCalls   = 8
	roundSpacing = 60 * time.Millisecond
)

var demoCall = drill.Call{PromptTokens: 300, OutputTokens: 2}

type demoPhase struct {
	name, story string
	length      time.Duration
	fault       sim.FaultKind
}

var demoPhases = []demoPhase{
	{"calm", "All three regions are healthy.", 5 * time.Second, sim.Healthy},
	{"outage", drill.LocalRegion + " stalls: it still answers 200 OK, but sends no tokens.", 10 * time.Second, sim.Stall},
	{"recovery", drill.LocalRegion + " works again. Traffic returns once it has proved itself.", 15 * time.Second, sim.Healthy},
}

// demoPhaseAt repeats the phases for ever.
func demoPhaseAt(elapsed time.Duration) demoPhase {
	for i := 0; ; i++ {
		phase := demoPhases[i%len(demoPhases)]
		if elapsed < phase.length {
			return phase
		}
		elapsed -= phase.length
	}
}

type demoFlags struct {
	listen   string
	duration time.Duration
}

func demoCommand() *cobra.Command {
	var f demoFlags
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Plays an outage through the proxy, with no keys or network",
		Long: `Starts the proxy in front of three simulated regions, sends it light traffic,
and stalls the local region for ten seconds in every thirty.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	cmd.Flags().StringVar(&f.listen, "listen", defaultListen, "the `address` to listen on; a free port if the default is taken")
	cmd.Flags().DurationVar(&f.duration, "duration", 0, "stop after this long (default: at Ctrl-C)")
	return cmd
}

func (f demoFlags) run(cmd *cobra.Command) error {
	if f.duration < 0 {
		return fmt.Errorf("--duration is %v; use a positive duration such as 30s", f.duration)
	}
	ctx, stop := untilInterrupted(cmd)
	defer stop()

	settings := drill.DefaultSettings()
	stage, err := drill.StartStage(ctx, settings, f.listen)
	if errors.Is(err, embedded.ErrCannotListen) && !cmd.Flags().Changed("listen") {
		stage, err = drill.StartStage(ctx, settings, "127.0.0.1:0")
	}
	if err != nil {
		return withListenHint(err)
	}
	d := demo{out: cmd.OutOrStdout(), stage: stage, objective: settings.Objective}
	d.introduce()
	err = d.play(ctx, f.duration)
	say(d.out, "\n%d requests, %d missed the objective.\n", d.sent, d.missed)
	return errors.Join(err, stage.Close())
}

type demo struct {
	out          io.Writer
	stage        *drill.Stage
	objective    time.Duration
	sent, missed int
}

func (d *demo) introduce() {
	say(d.out, `The proxy is at %[1]s, in front of three simulated regions:
%[2]s (local), %[3]s and %[4]s. Its objective is a first token within %[5]v.
Try it from another terminal; Ctrl-C stops it.

  curl -iN %[1]s/chat/completions -d '{"model":%[6]q,"stream":true,"messages":[{"role":"user","content":"Hello"}]}'
`, d.stage.URL(), drill.LocalRegion, drill.NearRegion, drill.FarRegion, d.objective, drill.Model)
}

// play changes phase only between rounds, so that each line belongs to one.
func (d *demo) play(ctx context.Context, limit time.Duration) error {
	start := time.Now()
	var phase demoPhase
	for elapsed := time.Duration(0); limit == 0 || elapsed < limit; elapsed = time.Since(start) {
		if next := demoPhaseAt(elapsed); next != phase {
			phase = next
			if err := d.stage.Local().SetFault(sim.Fault{Kind: phase.fault}); err != nil {
				return err
			}
			say(d.out, "\n%s\n", phase.story)
		}
		outcomes := d.sendRound(ctx)
		if ctx.Err() != nil {
			break // calls that we cut short are not misses
		}
		line, missed := describeRound(outcomes, d.objective)
		d.sent, d.missed = d.sent+len(outcomes), d.missed+missed
		say(d.out, "%4ds  %-8s  %s\n", elapsed/time.Second, phase.name, line)

		if drill.WaitUntil(ctx, start.Add(elapsed.Truncate(time.Second)+time.Second)) != nil {
			break
		}
	}
	return nil
}

func (d *demo) sendRound(ctx context.Context) []drill.Outcome {
	outcomes := make([]drill.Outcome, roundCalls)
	start := time.Now()
	var senders sync.WaitGroup
	for i := range outcomes {
		senders.Go(func() {
			if due := start.Add(time.Duration(i) * roundSpacing); drill.WaitUntil(ctx, due) == nil {
				outcomes[i] = d.stage.Send(ctx, d.sent+i, demoCall, due)
			}
		})
	}
	senders.Wait()
	return outcomes
}

func describeRound(outcomes []drill.Outcome, objective time.Duration) (line string, missed int) {
	answers := map[string]int{}
	var firstTokens []time.Duration
	for _, outcome := range outcomes {
		if outcome.Missed(objective) {
			missed++
		}
		if outcome.Answered {
			answers[outcome.Target]++
			firstTokens = append(firstTokens, outcome.FirstToken)
		}
	}
	if len(firstTokens) == 0 {
		return fmt.Sprintf("no answers  missed %d/%d", missed, len(outcomes)), missed
	}
	var who []string
	for _, name := range slices.Sorted(maps.Keys(answers)) {
		who = append(who, fmt.Sprintf("%s x%d", name, answers[name]))
	}
	return fmt.Sprintf("first token %3d-%3d ms  missed %d/%d  from %s",
		slices.Min(firstTokens).Milliseconds(), slices.Max(firstTokens).Milliseconds(),
		missed, len(outcomes), strings.Join(who, ", ")), missed
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/drill"
)

// The demo sends a round of calls each second, with answers short enough to
// end within it.
const (
	roundCalls   = 8
	roundSpacing = 60 * time.Millisecond
)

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
and stalls the local region for ten seconds in every thirty. It serves the
status page, with buttons that break and mend the regions, and opens a private
admin port for the other commands.`,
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

	stage, err := startDemoStage(ctx, f.listen)
	if errors.Is(err, embedded.ErrCannotListen) && !cmd.Flags().Changed("listen") {
		stage, err = startDemoStage(ctx, "127.0.0.1:0")
	}
	if err != nil {
		return withListenHint(err)
	}
	d := demo{out: cmd.OutOrStdout(), stage: stage}
	d.introduce()
	err = d.play(ctx, f.duration)
	say(d.out, "\n%d requests, %d missed the objective.\n", d.sent, d.missed)
	return errors.Join(err, stage.close())
}

type demo struct {
	out          io.Writer
	stage        *demoStage
	sent, missed int
}

func (d *demo) introduce() {
	say(d.out, `The proxy is at %[1]s/v1, in front of three simulated regions:
%[2]s (local), %[3]s and %[4]s. Its objective is a first token within %[5]v.
Batch work needs a model that only %[2]s has, and waits as jobs while that is down.

Watch it, and break the regions yourself, at %[1]s/status

Or try it from another terminal; Ctrl-C stops it.

  curl -iN %[1]s/v1/chat/completions -d '{"model":%[6]q,"stream":true,"messages":[{"role":"user","content":"Hello"}]}'
  %[7]s
`, d.stage.proxy.URL(), drill.LocalRegion, drill.NearRegion, drill.FarRegion, demoObjective, chatModel,
		statusLine(os.Args[0], d.stage.proxy.AdminAddress()))
}

// play changes phase only between rounds, so that each line belongs to one.
func (d *demo) play(ctx context.Context, limit time.Duration) error {
	var batches sync.WaitGroup
	defer batches.Wait()
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	batches.Go(func() { d.stage.sendBatches(ctx) })

	start := time.Now()
	var story string
	for elapsed := time.Duration(0); limit == 0 || elapsed < limit; elapsed = time.Since(start) {
		phase, err := d.stage.board.advance(time.Now())
		if err != nil {
			return err
		}
		if phase.story != story {
			story = phase.story
			say(d.out, "\n%s\n", story)
		}
		outcomes := d.sendRound(ctx)
		if ctx.Err() != nil {
			break // calls that we cut short are not misses
		}
		line, missed := describeRound(outcomes, demoObjective)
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
				outcomes[i] = d.stage.chat(ctx, d.sent+i, due)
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
			answers[cmp.Or(outcome.Target, "the fallback reply")]++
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

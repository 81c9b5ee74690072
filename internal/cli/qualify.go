package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/qualify"
)

// mostQualifyTokens bounds a generated prompt and an answer.
const mostQualifyTokens = 1_000_000

type qualifyFlags struct {
	config, adapter, prompts   string
	choice                     qualify.Choice
	promptTokens, outputTokens int
	limits                     qualify.Limits
	rates                      []string
	yes, dryRun, json          bool
}

func qualifyCommand() *cobra.Command {
	var f qualifyFlags
	cmd := &cobra.Command{
		Use:   "qualify [TARGET]",
		Short: "Load-tests a configured target and finds its capacity",
		Long: `Sends real requests to one target of a config, as the proxy would, doubling the
concurrency until a limit shows. It reports the latency budget, whether each
class could fail over to the target, and the capacity to configure.

It says what it will spend, and asks before it starts. The config is only read.
Keys come from where the config says; a target with api_key passthrough uses
the one in ` + qualify.KeyVariable + `.`,
		Example: "  caddy llm-failover qualify hosted --config Caddyfile --prompts requests.jsonl --rate interactive=5",
		Args:    cobra.MaximumNArgs(1),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.StringVarP(&f.config, "config", "c", "", "the config `file` (default: the Caddyfile in this directory)")
	flags.StringVarP(&f.adapter, "adapter", "a", "", "the `name` of the config's adapter")
	flags.StringVar(&f.choice.Model, "model", "", "the model, by the `name` that clients use (default: the target's first)")
	flags.StringVar(&f.choice.API, "api", "", "the `API` to call (default: the model's first)")
	flags.StringVar(&f.prompts, "prompts", "", "a JSONL `file` of request bodies (default: generated prompts)")
	flags.IntVar(&f.promptTokens, "prompt-tokens", 500, "the size of a generated prompt")
	flags.IntVar(&f.outputTokens, "output-tokens", 128, "the output limit of a request that sets none")
	flags.IntVar(&f.limits.Requests, "max-requests", 1000, "the most requests to send")
	flags.IntVar(&f.limits.Tokens, "max-tokens", 1_000_000, "the most tokens to spend, input and output together")
	flags.IntVar(&f.limits.Concurrency, "max-concurrency", 256, "the most requests at once")
	flags.StringSliceVar(&f.rates, "rate", nil, "the requests a second that a failover would bring: `N`, or CLASS=N for each class")
	flags.BoolVarP(&f.yes, "yes", "y", false, "start without asking")
	flags.BoolVar(&f.dryRun, "dry-run", false, "say what would be spent, and send nothing")
	flags.BoolVar(&f.json, "json", false, "print JSON instead of text")
	return cmd
}

func (f *qualifyFlags) run(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		f.choice.Target = args[0]
	}
	plan, err := f.plan(cmd.Flags().Changed)
	out, commentary := cmd.OutOrStdout(), cmd.ErrOrStderr()
	switch {
	case err != nil:
		return err
	case f.dryRun && f.json:
		return writeIndented(out, struct {
			Plan *qualify.Plan `json:"plan"`
		}{plan})
	case f.dryRun:
		_, err := io.WriteString(out, describePlan(plan))
		return err
	}
	say(commentary, "%s", describePlan(plan))
	if !f.yes && !agrees(cmd.InOrStdin(), commentary) {
		return errors.New("nothing was sent; answer y, or give --yes")
	}

	ctx, stop := untilInterrupted(cmd)
	defer stop()
	report, err := plan.Run(ctx, func(s qualify.Step) {
		say(commentary, "%5d in flight: %d requests, %d failed, median first token %s\n", s.Concurrency, s.Requests, s.Failed, s.Moved.P50)
	})
	if err != nil {
		return err
	}
	if f.json {
		err = writeIndented(out, report)
	} else {
		err = writeQualifyReport(out, report)
	}
	switch report.Finding.Limit {
	case qualify.Failed:
		return errors.Join(err, fmt.Errorf("target %s could not be tested: %s", plan.Target, report.Finding.Failure))
	case qualify.Interrupted:
		return errors.Join(err, errors.New("the test was interrupted"))
	}
	return err
}

func agrees(in io.Reader, out io.Writer) bool {
	say(out, "Start? [y/N] ")
	// No answer at all is a no.
	answer, _ := bufio.NewReader(in).ReadString('\n')
	answer = strings.ToLower(strings.TrimSpace(answer))
	return answer == "y" || answer == "yes"
}

func (f *qualifyFlags) plan(given func(flag string) bool) (*qualify.Plan, error) {
	if err := f.check(given); err != nil {
		return nil, err
	}
	rates, err := parseRates(f.rates)
	if err != nil {
		return nil, err
	}
	whole, file, _, err := caddycmd.LoadConfig(f.config, f.adapter)
	if err != nil {
		return nil, err
	}
	if file == "" {
		return nil, errors.New("there is no Caddyfile in this directory; name the config with --config")
	}
	target, err := qualify.Load(whole, f.choice)
	if err != nil {
		return nil, err
	}
	prompts, err := f.readPrompts(target, given("prompts"))
	if err != nil {
		return nil, err
	}
	return target.Plan(prompts, f.limits, rates)
}

func (f *qualifyFlags) check(given func(flag string) bool) error {
	for _, flag := range []struct {
		name        string
		value, most int
	}{
		{"prompt-tokens", f.promptTokens, mostQualifyTokens},
		{"output-tokens", f.outputTokens, mostQualifyTokens},
		{"max-concurrency", f.limits.Concurrency, qualify.MostConcurrency},
	} {
		if flag.value < 1 || flag.value > flag.most {
			return fmt.Errorf("--%s is %d; use a number from 1 to %d", flag.name, flag.value, flag.most)
		}
	}
	if given("prompts") && given("prompt-tokens") {
		return errors.New("--prompts brings its own sizes; remove --prompt-tokens")
	}
	return nil
}

func (f *qualifyFlags) readPrompts(target *qualify.Target, fromFile bool) ([]qualify.Prompt, error) {
	if !fromFile {
		return target.Generate(f.promptTokens, f.outputTokens)
	}
	file, err := os.Open(f.prompts)
	if err != nil {
		return nil, fmt.Errorf("--prompts: %w", err)
	}
	defer file.Close()
	prompts, err := target.ReadPrompts(file, f.outputTokens)
	if err != nil {
		return nil, fmt.Errorf("--prompts %s: %w", f.prompts, err)
	}
	return prompts, nil
}

func parseRates(given []string) (qualify.Rates, error) {
	rates := qualify.Rates{ByClass: make(map[string]float64)}
	for _, text := range given {
		class, number, named := strings.Cut(text, "=")
		if !named {
			number = text
		}
		class = strings.TrimSpace(class)
		rate, err := strconv.ParseFloat(strings.TrimSuffix(strings.TrimSpace(number), "/s"), 64)
		switch inRange := rate > 0 && rate <= qualify.MostRate; {
		case err != nil || !inRange:
			return rates, fmt.Errorf("--rate %q: write N or CLASS=N, with N requests a second, above 0 and at most %d", text, qualify.MostRate)
		case !named && len(given) > 1:
			return rates, errors.New("--rate: give one overall rate, or CLASS=N for each class")
		case !named:
			rates.Overall = rate
		case rates.ByClass[class] > 0:
			return rates, fmt.Errorf("--rate: class %q is given twice", class)
		default:
			rates.ByClass[class] = rate
		}
	}
	return rates, nil
}

package llmfailover

import (
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

func degradeOption(field **config.Degrade) blockOption {
	return blockOption{usage: "degrade", nests: true, parse: func(s statement, at place) error {
		d := new(config.Degrade)
		*field = d
		step := func(usage string, read func(statement) (config.DegradeStep, error)) blockOption {
			return blockOption{usage: usage, field: "steps", repeats: true, parse: func(s statement, at place) error {
				at.markIndex(s, len(d.Steps))
				next, err := read(s)
				d.Steps = append(d.Steps, next)
				return err
			}}
		}
		return parseBlock(s, at, []blockOption{
			{usage: "cap_output TOKENS", parse: setOptionalInt(&d.CapOutput)},
			{usage: "trim_context TOKENS", parse: setOptionalInt(&d.TrimContext)},
			step("objective ttft|total|token_gap pNN DURATION", readObjectiveStep),
			step("model FROM TO", readModelStep),
			step("async DEADLINE", readAsyncStep),
			step(`reply "TEXT"`, readReplyStep),
			step("reject", readRejectStep),
		})
	}}
}

func readObjectiveStep(s statement) (config.DegradeStep, error) {
	looser := config.LooserObjective{Metric: s.args[0], Percentile: strings.ToLower(s.args[1]), Limit: config.Duration(s.args[2])}
	return config.DegradeStep{Objective: &looser}, nil
}

func readModelStep(s statement) (config.DegradeStep, error) {
	return config.DegradeStep{Model: &config.ModelSwap{From: s.args[0], To: s.args[1]}}, nil
}

func readAsyncStep(s statement) (step config.DegradeStep, err error) {
	err = setText(&step.Async)(s, place{})
	return step, err
}

func readReplyStep(s statement) (config.DegradeStep, error) {
	// Caddy keeps a file's line endings inside quotes and heredocs.
	text := strings.TrimSuffix(strings.ReplaceAll(s.args[0], "\r\n", "\n"), "\r")
	return config.DegradeStep{Reply: &text}, nil
}

func readRejectStep(statement) (config.DegradeStep, error) {
	return config.DegradeStep{Reject: true}, nil
}

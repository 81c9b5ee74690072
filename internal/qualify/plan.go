package qualify

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// leastSamples is the evidence that admission needs as proof. Every step gives that much of each kind.
	leastSamples = 8
	// templateTokens covers what a server wraps around a prompt.
	templateTokens = 256

	// MostConcurrency bounds the requests at once that a test may be asked for.
	MostConcurrency = 4096
	// MostRate bounds a projected load, in requests a second.
	MostRate = 10_000
)

// Limits bound what a test spends.
type Limits struct {
	Requests    int `json:"requests"`
	Tokens      int `json:"tokens"`
	Concurrency int `json:"concurrency"`
}

// Rates is the load that a failover would bring, in requests a second.
type Rates struct {
	// Overall is tried as the load of each class in turn.
	Overall float64
	// ByClass arrives all together.
	ByClass map[string]float64
}

// Plan is a test that has sent nothing yet.
type Plan struct {
	Target string `json:"target"`
	// Host is the only part of the URL that is shown: the rest may hold a secret.
	Host          string `json:"host"`
	Model         string `json:"model"`
	UpstreamModel string `json:"upstream_model"`
	API           string `json:"api"`
	// PromptTokens and OutputTokens are the mean estimate and the mean limit.
	PromptTokens int `json:"prompt_tokens"`
	OutputTokens int `json:"output_tokens"`
	// Levels is the concurrency of each step that the limits allow.
	Levels []int `json:"levels"`
	// Requests and Tokens are what all of those steps are expected to spend.
	Requests int    `json:"requests"`
	Tokens   int    `json:"tokens"`
	Limits   Limits `json:"limits"`

	target  *Target
	prompts []Prompt
	rates   Rates
	// dearest is the most that any one request can cost.
	dearest int
}

// Plan chooses the steps that fit the limits.
func (t *Target) Plan(prompts []Prompt, limits Limits, rates Rates) (*Plan, error) {
	for _, class := range slices.Sorted(maps.Keys(rates.ByClass)) {
		if _, known := t.outline.Classes[class]; !known {
			return nil, fmt.Errorf("--rate: there is no class %q; the config has %s", class, strings.Join(slices.Sorted(maps.Keys(t.outline.Classes)), ", "))
		}
	}
	p := &Plan{
		Target: t.Name, Host: t.endpoint.URL.Host, Model: t.model, UpstreamModel: cmp.Or(t.served.Upstream, t.model), API: t.api.Name,
		Limits: limits, target: t, prompts: prompts, rates: rates,
	}
	for _, prompt := range prompts {
		p.PromptTokens += prompt.request.PromptTokens
		p.OutputTokens += outputLimit(prompt.request)
		p.dearest = max(p.dearest, worstCost(prompt.request)+markLength)
	}
	p.PromptTokens, p.OutputTokens = p.PromptTokens/len(prompts), p.OutputTokens/len(prompts)
	usual := p.PromptTokens + p.OutputTokens
	for level := 1; level > 0; level = nextLevel(level, limits.Concurrency) {
		if p.Requests+requestsAt(level) > limits.Requests || p.Tokens+p.tokensNeeded(level, usual) > limits.Tokens {
			break
		}
		p.Levels = append(p.Levels, level)
		p.Requests += requestsAt(level)
		p.Tokens += requestsAt(level) * usual
	}
	if len(p.Levels) == 0 {
		return nil, fmt.Errorf("the first step needs --max-requests %d and --max-tokens %d; raise the limits or use smaller prompts", requestsAt(1), p.tokensNeeded(1, usual))
	}
	return p, nil
}

// nextLevel doubles up to the most allowed, or returns 0. A small last step would show nothing.
func nextLevel(level, most int) int {
	if next := min(2*level, most); 2*next >= 3*level {
		return next
	}
	return 0
}

func roundsAt(level int) int { return (leastSamples + level - 1) / level }

func requestsAt(level int) int { return roundsAt(level) * level * len(kinds) }

// tokensNeeded is a step's usual cost, with the requests in flight counted at their worst.
func (p *Plan) tokensNeeded(level, usual int) int {
	return (requestsAt(level)-level)*usual + level*max(usual, p.dearest)
}

func outputLimit(request *wire.Request) int { return request.MaxOutput * request.Choices }

// worstCost holds for any tokenizer, since no token is shorter than a byte.
func worstCost(request *wire.Request) int {
	return max(len(request.Body()), request.PromptTokens) + templateTokens + outputLimit(request)
}

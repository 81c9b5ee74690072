package config

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
)

func TestLadderKeepsItsOrder(t *testing.T) {
	r := mustResolve(t, `{"targets":{"a":{"url":"http://127.0.0.1/v1","models":[{"name":"llama-*"}]}},"classes":{"chat":{"degrade":{
		"cap_output":256,"trim_context":4000,"steps":[{"async":"1d"},{"model":{"from":"*","to":"llama-8b"}},
		{"model":{"from":"llama-70b","to":"llama-1b"}},{"reply":" {env.HOME} "},{"reject":true}]}}}}`)
	equal(t, "ladder", r.Classes["chat"].Ladder, degrade.Ladder{MaxOutput: 256, MaxPrompt: 4000, Steps: []degrade.Step{
		{Kind: degrade.Async, Deadline: 24 * time.Hour},
		{Kind: degrade.Model, From: "*", To: "llama-8b"},
		{Kind: degrade.Model, From: "llama-70b", To: "llama-1b"},
		{Kind: degrade.Reply, Text: " {env.HOME} "},
		{Kind: degrade.Reject},
	}})
}

func TestObjectivesFormSteps(t *testing.T) {
	// Commas part the lines, and | parts the steps that they make.
	for lines, want := range map[string]string{
		"ttft p95 2s, total p99 2m":              "ttft p95 2s total p99 2m0s |",
		"ttft p99 3s, ttft p95 2s":               "ttft p95 2s ttft p99 3s |",
		"ttft p90 1s":                            "ttft p90 1s |",
		"ttft p95 2s, ttft p95 5s":               "ttft p95 2s | ttft p95 5s |",
		"ttft p95 2s, total p99 2m, ttft p95 5s": "ttft p95 2s total p99 2m0s | ttft p95 5s total p99 2m0s |",
		"ttft p95 2s, async, total p99 2m":       "ttft p95 2s | | ttft p95 2s total p99 2m0s |",
		"ttft p95 1s, ttft p99 3s":               "ttft p95 1s is not looser",
		"ttft p95 2s, ttft p99 2s":               "ttft p99 2s is not looser",
		"ttft p99.9 3s":                          "ttft p99.9 3s is not looser",
	} {
		var steps []string
		for line := range strings.SplitSeq(lines, ",") {
			step := `{"async":"1h"}`
			if w := strings.Fields(line); len(w) == 3 {
				step = fmt.Sprintf(`{"objective":{"metric":%q,"percentile":%q,"limit":%q}}`, w[0], w[1], w[2])
			}
			steps = append(steps, step)
		}
		r, err := resolveJSON(withClass(`"ttft":{"p95":"1s","p99":"3s"},"total":{"p99":"1m"},"degrade":{"steps":[` + strings.Join(steps, ",") + `]}`))
		if err != nil || strings.HasSuffix(want, "looser") {
			refused(t, err, want)
			continue
		}
		var got []string
		for _, step := range r.Classes["chat"].Ladder.Steps {
			for _, o := range step.Objectives {
				got = append(got, fmt.Sprintf("%s p%g %s", o.Metric, o.Percentile, o.Limit))
			}
			got = append(got, "|")
		}
		equal(t, lines, strings.Join(got, " "), want)
	}
}

func TestStepMistakesInJSON(t *testing.T) {
	for step, want := range map[string]string{
		`{}`:                           "has 0 settings",
		`{"reject":false}`:             "has 0 settings",
		`{"async":"1h","reject":true}`: "has 2 settings",
		`{"objective":{}}`:             "objective has no metric",
		`{"model":{"from":"m"}}`:       `the model to use is ""`,
		`{"cap_output":1}`:             `unknown field "cap_output"`,
	} {
		_, err := resolveJSON(withClass(`"degrade":{"steps":[` + step + `]}`))
		refused(t, err, want)
	}
}

func TestHoldLimit(t *testing.T) {
	for text, want := range map[string]int64{
		withClass(`"midstream":"hold"`):                                                           8 << 20,
		withClass(`"midstream":"hold","hold_limit":"1MiB"`):                                       1 << 20,
		withClass(`"midstream":"resume"`):                                                         0,
		app("", `,"max_body":"1MiB","max_memory":"2MiB","classes":{"chat":{"midstream":"hold"}}`): 2 << 20,
	} {
		equal(t, text, mustResolve(t, text).Classes["chat"].HoldLimit, want)
	}
}

//go:build unix

package e2e

import (
	"context"
	"slices"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

func startRegion(t *testing.T, key string, fault sim.Fault) *sim.Region {
	t.Helper()
	region, err := sim.Start(sim.Options{APIKey: key})
	must(t, err)
	t.Cleanup(region.Close)
	must(t, region.SetFault(fault))
	return region
}

func TestToolCallAfterFailover(t *testing.T) {
	second := startRegion(t, "", sim.Fault{})
	for name, fault := range map[string]sim.Fault{
		"stall after 200": {Kind: sim.Stall},
		"error after 200": {Kind: sim.StreamError},
		"status 429":      {Kind: sim.Status, Status: 429, RetryAfter: "30"},
	} {
		first := startRegion(t, "", fault)
		for _, c := range toolCalls {
			t.Run(name+"/"+c.name, func(t *testing.T) {
				got, err := c.send(bounded(t), startProxy(t, first.URL(), second.URL(), eager), question{limit: 64, tool: "spell"})
				if err != nil || got.tool != "spell" || got.arguments != sim.ToolArguments || !got.ended {
					t.Fatalf("got %+v and error %v, want one whole call of spell with %s", got, err, sim.ToolArguments)
				}
				got.wantFailover(t)
			})
		}
	}
}

func TestSDKsRaiseOnACutStream(t *testing.T) {
	const delivered = 3
	second := startRegion(t, "", sim.Fault{})
	for name, kind := range map[string]sim.FaultKind{"clean close": sim.CutClean, "reset": sim.CutReset, "half an event": sim.CutMidEvent} {
		first := startRegion(t, "", sim.Fault{Kind: kind, AfterTokens: delivered})
		for _, c := range streamedCalls {
			t.Run(name+"/"+c.name, func(t *testing.T) {
				got, err := c.send(bounded(t), startProxy(t, first.URL(), second.URL(), patient), question{limit: 20})
				wantCutError(t, err)
				if got.text != sim.Recite(delivered) || got.ended {
					t.Errorf("got %q (ended: %v), want %q and no ending", got.text, got.ended, sim.Recite(delivered))
				}
			})
		}
	}
}

func TestModelsAreListedWhileEveryTargetIsDown(t *testing.T) {
	down := sim.Fault{Kind: sim.Refuse}
	proxy := startProxy(t, startRegion(t, "", down).URL(), startRegion(t, "", down).URL(), patient)
	for sdk, list := range map[string]func(context.Context, string) ([]string, error){
		"OpenAI": listOpenAIModels, "Anthropic": listAnthropicModels,
	} {
		if names, err := list(bounded(t), proxy); err != nil || !slices.Equal(names, []string{model}) {
			t.Errorf("%s: got %q and error %v, want only %q", sdk, names, err, model)
		}
	}
}

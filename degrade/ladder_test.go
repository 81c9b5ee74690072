package degrade_test

import (
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
)

func TestSwap(t *testing.T) {
	for _, tc := range []struct{ from, api, model, want string }{
		{"large", "chat", "large", "small"},
		{"large", "chat", "larger", ""},
		{"la*", "messages", "large", "small"},
		{"*", "chat", "small", ""},
		{"*", "embeddings", "large", ""},
		{"*", "", "large", ""},
	} {
		step := degrade.Step{Kind: degrade.Model, From: tc.from, To: "small"}
		if got, ok := step.Swap(tc.api, tc.model); got != tc.want || ok != (tc.want != "") {
			t.Errorf("%+v: got %q, %v", tc, got, ok)
		}
	}
}

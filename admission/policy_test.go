package admission_test

import (
	"testing"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
)

func TestPolicyGate(t *testing.T) {
	for _, c := range []struct {
		code, words string
		edit        func(*call)
	}{
		{"", "no rule forbids it", func(*call) {}},
		{"api", "it speaks chat, not messages", func(c *call) { c.API = "messages" }},
		{"requirement", "its residency is not us or ca", func(c *call) { c.Requirements = []Requirement{{"residency", []string{"us", "ca"}}} }},
		{"requirement", "its region is not local", func(c *call) { c.Requirements = []Requirement{{"region", []string{"local"}}} }},
		{"region", "it is in near", func(c *call) { c.SameRegion = true }},
		{"no_failover", "allows no failover", func(c *call) { c.NoFailover = true }},
		{"context_window", "9000 prompt tokens cannot fit its window of 4096", func(c *call) { c.PromptTokens = 9000 }},
	} {
		t.Run(c.words, func(t *testing.T) {
			local, near, _ := threeRegions()
			local.Labels, local.Models[0].APIs = map[string]string{"residency": "us"}, []string{testAPI, "messages"}
			near.Models[0].ContextWindow = 4096
			w := quietWorld(chatClass(800*ms), local, near)
			wantVerdict(t, w.assess("near", c.edit), GatePolicy, c.code, c.words)

			// Neither a failure, a hedge, an exclusion nor the last resort relaxes it.
			for _, f := range []fault{{result: Failed}, {stall: true}} {
				local.fail(f)
				for range 6 {
					if served := w.ask(c.edit).servedBy; (served == "near") != (c.code == "") {
						t.Fatalf("with %+v at home, it was served by %q", f, served)
					}
				}
			}
		})
	}
}

func TestRefusals(t *testing.T) {
	local, near, _ := threeRegions()
	local.Models[0].ContextWindow, near.Models[0].ContextWindow = 1000, 2000
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near)
	for shortage, edit := range map[Shortage]func(*call){
		UnknownModel:   func(c *call) { c.Model = "other" },
		UnsupportedAPI: func(c *call) { c.API = "messages" },
		PromptTooLong:  func(c *call) { c.PromptTokens = 50_000 },
		Forbidden:      func(c *call) { c.Requirements = []Requirement{{"residency", []string{"eu"}}} },
	} {
		c := w.ask(edit)
		wantShortage(t, c, shortage)
		wantPath(t, c)
	}
}

func TestUseOn(t *testing.T) {
	for name, c := range map[string]struct {
		reason Displacement
		stage  func(*server)
	}{
		"failure": {OnFailure, func(s *server) { s.fail(fault{result: Failed}) }},
		"full":    {OnFull, func(s *server) { s.Capacity = 5; s.world.bind() }},
		"slow":    {OnSlow, func(s *server) { s.fail(fault{delay: sec}) }},
	} {
		for _, allowed := range []Displacement{OnFailure, OnFull, OnSlow} {
			local, paid, _ := threeRegions()
			paid.UseOn = allowed
			w := warmWorld(chatClass(800*ms), local, paid)
			c.stage(local)
			s := w.next(10*sec, forever)
			if allowed == c.reason {
				wantBetween(t, name+": the paid share", s.share("near"), 0.6, 1)
				continue
			}
			wantBetween(t, name+": the paid share, when use_on does not list it", s.share("near"), 0, 0)
			wantVerdict(t, w.assess("near"), GatePolicy, "use_on", "use_on does not list")
		}
	}
}

func TestTooLongGoesOnlyToALargerWindow(t *testing.T) {
	local, near, far := threeRegions()
	local.Models[0].ContextWindow, near.Models[0].ContextWindow, far.Models[0].ContextWindow = 4096, 4096, 32_000
	w := quietWorld(chatClass(800*ms), local, near, far)
	local.failLive(fault{result: TooLong})
	for range 10 {
		wantPath(t, w.ask(), "local", "far")
	}
	far.failLive(fault{result: TooLong})
	if c := w.ask(); len(c.jobs) != 2 || c.result != Failed {
		t.Errorf("tried %v and ended %s", c.path(), c.result)
	}
	wantBetween(t, "exclusions", len(w.exclusions("")), 0, 0)
}

func TestRejectedRequestIsNeitherRetriedNorBlamed(t *testing.T) {
	local, near, _ := threeRegions()
	w := quietWorld(chatClass(800*ms), local, near)
	local.failLive(fault{result: Rejected})
	for range 20 {
		wantPath(t, w.ask(), "local")
		w.runFor(100 * ms)
	}
	if a := w.assess("local"); !a.Admitted || a.ErrorRate != 0 {
		t.Errorf("got %+v", a)
	}
}

func TestModelPatterns(t *testing.T) {
	local := region("local", 0)
	apis := []string{testAPI}
	local.Models = []Model{{Pattern: "*", APIs: apis}, {Pattern: "llama-*", Upstream: "family", APIs: apis}, {Pattern: "llama-3", Upstream: "exact", APIs: apis}}
	w := newWorld(1, []Class{chatClass(800 * ms)}, local)
	for asked, sent := range map[string]string{"llama-3": "exact", "llama-4": "family", "mistral": "mistral"} {
		if got := w.ask(func(c *call) { c.Model = asked }).jobs[0].attempt.Model(); got != sent {
			t.Errorf("%s was sent as %s; want %s", asked, got, sent)
		}
	}
}

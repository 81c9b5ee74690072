package admission_test

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	. "github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func readShared(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(testenv.Shared(t, name))
	if err != nil {
		t.Fatal(err)
	}
	return content
}

type recordedCall struct {
	ErrorCode  int     `json:"error_code"`
	FirstToken float64 `json:"ttft_s"`
}

// recordedProvider is a fallback that replays a provider's calls over and over.
func recordedProvider(t *testing.T, name string) (*server, int) {
	t.Helper()
	var calls []recordedCall
	if err := json.Unmarshal(readShared(t, "data/ttft/"+name+"_70b.json"), &calls); err != nil {
		t.Fatal(err)
	}
	s := region(name, 0)
	s.prefill, s.tokenGap = 0, ms
	var current recordedCall
	offset := 0
	s.fault = func(*job) fault {
		current = calls[offset%len(calls)]
		if offset++; current.ErrorCode == 429 {
			return fault{result: RateLimited}
		}
		return fault{}
	}
	s.firstToken = func(*rand.Rand) time.Duration { return seconds(current.FirstToken) }
	return s, len(calls)
}

func TestRecordedProviders(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		provider string
		limit    time.Duration
		admitted bool
	}{
		{"anyscale", 800 * ms, true}, {"groq", 800 * ms, true}, {"bedrock", 800 * ms, true},
		{"fireworks", 800 * ms, false}, {"together", 800 * ms, false}, {"lepton", 800 * ms, false},
		{"replicate", 2 * sec, false}, {"together", 2 * sec, true},
	} {
		t.Run(c.provider+"/"+c.limit.String(), func(t *testing.T) {
			provider, recorded := recordedProvider(t, c.provider)
			// The whole recording fits in one window at this pace.
			provider.ProbeInterval = 25 * ms
			w := newWorld(1, []Class{chatClass(c.limit)}, region("local", 0), provider)
			for w.load(1, time.Hour); provider.probes < recorded || provider.held > 0; {
				w.runFor(ms)
			}
			a := w.assess(c.provider)
			t.Logf("%d samples: %s", a.Budget.Samples, a.Verdicts[2].Reason)
			if a.Admitted != c.admitted {
				t.Errorf("admitted is %t: %v", a.Admitted, a.Verdicts)
			}
			admitted, looks := 0, 0
			for w.every(sec, func() {
				if looks++; w.assess(c.provider).Admitted {
					admitted++
				}
			}); looks < 300; {
				w.runFor(sec)
			}
			t.Logf("admitted in %d of %d looks while the recording repeats", admitted, looks)
			if share := float64(admitted) / float64(looks); c.admitted && share < 0.95 || !c.admitted && share > 0.05 {
				t.Error("the verdict does not last")
			}
		})
	}
}

// promptSizes reads the input lengths of a trace.
func promptSizes(t *testing.T, name string) (sizes []int) {
	t.Helper()
	content := bytes.NewReader(readShared(t, "data/traces/"+name))
	if strings.HasSuffix(name, ".jsonl") {
		for decoder := json.NewDecoder(content); decoder.More(); {
			var row struct {
				Size int `json:"input_length"`
			}
			if err := decoder.Decode(&row); err != nil {
				t.Fatal(err)
			}
			sizes = append(sizes, row.Size)
		}
		return sizes
	}
	rows, err := csv.NewReader(content).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	for _, row := range rows[1:] {
		size, err := strconv.Atoi(row[1])
		if err != nil {
			t.Fatal(err)
		}
		sizes = append(sizes, size)
	}
	return sizes
}

func TestLongPromptsAreNoIncident(t *testing.T) {
	t.Parallel()
	for _, trace := range []string{"azure_llm_2023_conv.csv", "azure_llm_2023_code.csv", "mooncake_conversation.jsonl"} {
		for _, prefill := range []time.Duration{50 * time.Microsecond, 200 * time.Microsecond} {
			for _, rate := range []float64{4, 40} {
				t.Run(trace+"/"+prefill.String()+"/"+strconv.Itoa(int(rate)), func(t *testing.T) {
					t.Parallel()
					replayPrompts(t, promptSizes(t, trace), prefill, rate)
				})
			}
		}
	}
}

func replayPrompts(t *testing.T, sizes []int, prefill time.Duration, rate float64) {
	t.Helper()
	const stretch = 200
	switch {
	case quick():
		sizes = sizes[:2000]
	case !*full:
		sizes = sizes[:4000]
	}
	local, near, far := threeRegions()
	for _, s := range []*server{local, near, far} {
		s.prefill = prefill
		// Prefill varies too, so the spread grows with the prompt.
		s.fault = func(j *job) fault {
			return fault{delay: scale(time.Duration(j.prompt)*prefill, 0.2*s.world.random.Float64())}
		}
	}
	w := newWorld(1, []Class{chatClass(800 * ms)}, local, near, far)
	sent, hedges := 0, map[int]int{}
	w.onStart = func(c *call, _ *Attempt) {
		if len(c.jobs) > 0 {
			hedges[sent/stretch]++
		}
	}
	length := seconds(float64(len(sizes)) / rate)
	s := w.score(0, length, time.Hour)
	w.load(rate, length, func(c *call) {
		c.PromptTokens, c.patience = sizes[sent%len(sizes)], time.Hour
		sent++
	})
	w.runUntil(length + time.Minute)
	burst := 0
	for _, n := range hedges {
		burst = max(burst, n)
	}
	t.Logf("%.3f attempts each, at most %d hedges in %d requests, %.1f%% local, %d limits", s.attemptsEach(), burst, stretch, 100*s.share("local"), len(w.decided("limited", "")))
	if out := w.exclusions(""); len(out) > 0 {
		t.Errorf("excluded: %v", out)
	}
	if s.attemptsEach() > 1.02 || burst > stretch/10 || s.share("local") < 0.97 || s.degraded > 0 {
		t.Errorf("%s, a burst of %d hedges, served by %v", s, burst, s.servedBy)
	}
}

package drill

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// Call is one request of a workload.
type Call struct {
	// At is when it is due, from the start of the run.
	At           time.Duration
	PromptTokens int
	OutputTokens int
	// Blocks name the prompt's leading blocks of 512 tokens. Calls with equal
	// leading names share that prefix; the rest of a prompt is its own.
	Blocks []uint64

	batch bool
}

const (
	blockTokens    = 512
	standardTokens = 20 // few, since relaying them is most of a drill's CPU time
	// tokensPerSecond is the pace of a realistic answer.
	tokensPerSecond = 30
)

// workload is every call that a run may send, in order.
type workload struct {
	calls []Call
	// The rest describe the chats due during the incident.
	rate                       float64
	promptTokens, outputTokens float64 // means
}

func newWorkload(s Settings, incident Incident) (workload, error) {
	var w workload
	tokens := standardTokens
	if incident.usual != nil {
		tokens = max(2, int(s.Answer.Seconds()*tokensPerSecond))
	}
	next := poisson(s.Rate, s.Seed, tokens)
	if incident.onlyCall != 0 {
		return loneCall(s, next(), incident.onlyCall), nil
	}
	if s.Trace != nil {
		next = s.Trace.replay(s.Speedup)
	}
	var scored float64
	for call := next(); call.At < s.longestRun(); call = next() {
		if len(w.calls) == maxRequests {
			return w, fmt.Errorf("the drill could send over %d requests; make it slower or shorter", maxRequests)
		}
		w.calls = append(w.calls, call)
		if s.duringIncident(call.At) {
			scored++
			w.promptTokens += float64(call.PromptTokens)
			w.outputTokens += float64(call.OutputTokens)
		}
	}
	if scored == 0 {
		return w, errors.New("no request would be sent during the incident; raise --incident, --rate or --speedup")
	}
	w.rate = scored / s.Incident.Seconds()
	w.promptTokens /= scored
	w.outputTokens /= scored
	return w, nil
}

func loneCall(s Settings, call Call, when timing) workload {
	call.At = s.Calm
	if when == underWay {
		call.At = max(0, s.Calm-s.Answer/2)
	}
	return workload{calls: []Call{call}, promptTokens: float64(call.PromptTokens), outputTokens: float64(call.OutputTokens)}
}

// withBatch mixes batch requests in among the chats.
func (w workload) withBatch(s Settings) workload {
	w.calls = slices.Clone(w.calls)
	next := poisson(batchShare*w.rate, ^s.Seed, int(batchLength*w.outputTokens))
	for call := next(); call.At < s.longestRun(); call = next() {
		call.batch = true
		w.calls = append(w.calls, call)
	}
	slices.SortStableFunc(w.calls, func(a, b Call) int { return cmp.Compare(a.At, b.At) })
	return w
}

// poisson returns an endless source of calls with prompts of 1 to 2 KB.
func poisson(rate float64, seed uint64, outputTokens int) func() Call {
	random := rand.New(rand.NewPCG(seed, 1))
	var at time.Duration
	return func() Call {
		gap := min(random.ExpFloat64()/rate, 3*maxDuration.Seconds())
		at += time.Duration(gap * float64(time.Second))
		return Call{At: at, PromptTokens: (1024 + random.IntN(1024)) / sim.BytesPerToken, OutputTokens: outputTokens}
	}
}

var vocabulary = strings.Fields(`the a our your this that customer order invoice account shipment refund
	report ticket contract schedule was is has needs shows asks arrived failed changed expired late early
	twice again before after because without please explain summarise compare check why when and but of for`)

// prompt writes the text of the call with the given number.
func (c Call) prompt(seed uint64, number int) string {
	size := c.PromptTokens * sim.BytesPerToken
	text := make([]byte, 0, size+16)
	fill := func(end int, source *rand.PCG) {
		for len(text) < end {
			text = append(text, vocabulary[source.Uint64()%uint64(len(vocabulary))]...)
			text = append(text, ' ')
		}
		text = text[:end]
	}
	for _, block := range c.Blocks {
		fill(min(size, len(text)+blockTokens*sim.BytesPerToken), rand.NewPCG(block, ^seed))
	}
	fill(size, rand.NewPCG(uint64(number), seed))
	return string(text)
}

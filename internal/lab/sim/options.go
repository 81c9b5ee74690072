// Package sim runs simulated inference regions on loopback, for the demo, the
// drill and tests. It shares no code with the proxy, so that it can serve as
// an independent witness of what the proxy does.
package sim

import "time"

// Options describes a region. The zero value answers at once, serves any model
// and never queues.
type Options struct {
	// Name appears in the id of every answer. Default: "sim".
	Name string
	// Models are listed at /v1/models, and any other gets a 404. When empty,
	// every name is served and DefaultModel is listed.
	Models []string
	// APIKey, when set, is required under /v1 as a bearer token, x-api-key or
	// api-key.
	APIKey string
	// Gauges serves vLLM's queue gauges at /metrics.
	Gauges bool

	// Slots is how many requests run at once; the rest wait in order of
	// arrival. Zero means no limit.
	Slots int
	// IgnoreCancel keeps a request queued or running after its client has left.
	IgnoreCancel bool

	// RoundTrip delays every response.
	RoundTrip time.Duration
	// ConnectCost also delays the first response on each connection.
	ConnectCost time.Duration

	// FirstToken is the median time from getting a slot to the first token,
	// without prefill.
	FirstToken time.Duration
	// Spread is the standard deviation of that time's logarithm: 0.25 puts the
	// p95 at 1.5 times the median. Zero makes it constant.
	Spread float64
	// Prefill is added for each prompt token that is not in the prefix cache.
	Prefill time.Duration
	// CacheTokens bounds the prefix cache. Zero means no cache.
	CacheTokens int
	// TokenGap separates the tokens of an answer.
	TokenGap time.Duration
	// DefaultTokens is the length of an answer to a request that sets no output
	// limit. Default: 26.
	DefaultTokens int
	// Prose gives the words of [Prose] in place of those of [Recite].
	Prose bool
	// Continues makes an answer go on from a trailing assistant message that
	// holds its beginning. Otherwise it starts again.
	Continues bool
	// Think comes before the first token. Messages opens a thinking block and
	// pings meanwhile; the other APIs are silent.
	Think time.Duration
	// Signs begins each answer on Messages with a signed thinking block, and
	// refuses a history that another region has signed.
	Signs bool
	// PingInterval separates the keep-alives of a stalled or thinking response. Default: 250ms.
	PingInterval time.Duration

	// Seed fixes the sequence of first-token times and of fault draws.
	Seed uint64
	// Observe is told of each inference request once its body has been read,
	// before any delay, check or fault. It is called concurrently and may keep
	// the Arrival, but must not modify it or call SetFault or Close.
	Observe func(Arrival)
}

// DefaultModel is what a region with no Options.Models lists.
const DefaultModel = "sim"

// BytesPerToken is how much prompt text counts as one token.
const BytesPerToken = 4

func (o Options) withDefaults() Options {
	if o.Name == "" {
		o.Name = "sim"
	}
	if o.DefaultTokens <= 0 {
		o.DefaultTokens = len(alphabet)
	}
	if o.PingInterval <= 0 {
		o.PingInterval = 250 * time.Millisecond
	}
	return o
}

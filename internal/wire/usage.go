package wire

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// Usage counts an answer's tokens.
type Usage struct {
	// Input includes CacheRead and CacheWrite, and Output includes reasoning.
	Input, Output         int
	CacheRead, CacheWrite int
	// Estimated says that the target did not report all of this.
	Estimated bool
}

// Fresh is the input that no cache had a part in.
func (u Usage) Fresh() int { return max(0, u.Input-u.CacheRead-u.CacheWrite) }

// EstimateTokens guesses the tokens in so many bytes of text.
func EstimateTokens(bytes int) int { return (max(bytes, 0) + bytesPerToken - 1) / bytesPerToken }

// Usage returns the provider's counts. Without them, each delta counts as a token.
func (s *Stream) Usage() Usage {
	usage := s.usage
	if usage.Output == 0 && s.outputs > 0 {
		usage.Output, usage.Estimated = s.outputs, true
	}
	return usage
}

// readUsage keeps the largest of each count: they are cumulative, and a later event may leave some out.
func (s *Stream) readUsage(data, path string) {
	if !strings.Contains(data, `_tokens"`) {
		return
	}
	old, read := s.usage, s.api.usage(gjson.Get(data, path))
	s.usage = Usage{
		Input: max(old.Input, read.Input), Output: max(old.Output, read.Output),
		CacheRead: max(old.CacheRead, read.CacheRead), CacheWrite: max(old.CacheWrite, read.CacheWrite),
	}
}

// mostCounted keeps sums of a target's numbers far from overflow.
const mostCounted = 1 << 28

func count(usage gjson.Result, field string) int {
	return int(min(max(0, usage.Get(field).Int()), mostCounted))
}

// openAIUsage reads the counts of OpenAI's APIs, whose input includes the cached tokens. The arguments are the API's names.
func openAIUsage(usage gjson.Result, input, output, details string) Usage {
	u, cache := Usage{Input: count(usage, input), Output: count(usage, output)}, usage.Get(details)
	if u.Input > 0 {
		// Gemini leaves reasoning out of the output, but not out of the total.
		u.Output = max(u.Output, count(usage, "total_tokens")-u.Input)
	}
	// The second name is DeepSeek's.
	u.CacheRead = min(cmp.Or(count(cache, "cached_tokens"), count(usage, "prompt_cache_hit_tokens")), u.Input)
	u.CacheWrite = min(count(cache, "cache_write_tokens"), u.Input-u.CacheRead)
	return u
}

// WithUsage asks for the usage of a stream that would not report it. [Stream.Unasked] finds the event that this adds.
func (r *Request) WithUsage() *Request {
	if !r.Stream || !r.API.UsageOnRequest || r.WantsUsage {
		return r
	}
	options := string(r.value("stream_options").raw())
	if options == "" || options == "null" {
		options = "{}"
	}
	if options[0] != '{' || len(options) > maxNestedLimitBytes {
		return r // it is the target's to refuse
	}
	edited := r.with("stream_options", withRaw(options, "include_usage", "true"))
	edited.hidesUsage = true
	return edited
}

// Unasked reports an event that holds only usage which the caller did not ask for. A client may fail on its lack of choices.
func (s *Stream) Unasked(event Event) bool {
	return s.hidesUsage && gjson.GetBytes(event.Data, "usage").IsObject() && isEmpty(gjson.GetBytes(event.Data, "choices"))
}

// Free reports a route on which no model runs, so that providers charge nothing for it.
func (a *API) Free() bool { return a.stored || a.countsTokens }

// Generates reports a route whose answers have output tokens.
func (a *API) Generates() bool { return a.usage != nil && !a.Vectors }

package admission

import "time"

// defaultPatience bounds the wait for a slot or a cooldown when no objective does.
const defaultPatience = 10 * time.Second

// lengthsSeenAfter is the multiple of a total objective after which long answers have had time to end.
const lengthsSeenAfter = 3

// setLimits derives the race's times from its objectives and its size.
func (r *Race) setLimits() {
	bound := r.objective
	if bound != nil {
		r.limit, r.sizeKnown = r.route.allowance(bound.Metric, r.size(bound.Metric), r.class.limit(bound))
		// Short answers end first, so at the start those seen say nothing of one without a limit.
		if bound.Metric == Total && r.request.MaxOutput == 0 && !r.flow.usedFor(lengthsSeenAfter*bound.Limit, r.begunAt) {
			r.sizeKnown = false
		}
		r.usualPatience = r.limit
	} else if bound = r.class.tightest[FirstToken.index()]; bound != nil {
		r.usualPatience = bound.Limit
	} else {
		r.usualPatience = defaultPatience
	}
	r.patience = r.usualPatience
	if bound == nil {
		return
	}
	if looser := tightestOf(r.looser, bound.Metric); looser != nil {
		r.patience = max(r.patience, r.class.limit(looser))
	}
}

// size is what a metric is expected to grow with.
func (r *Race) size(metric Metric) int {
	if metric == FirstToken {
		return r.request.PromptTokens
	}
	output := r.request.MaxOutput
	if output == 0 {
		// Without a limit, the answer may be as long as any seen so far.
		for _, o := range r.route.options {
			output = max(output, o.deployment.total.reach-work(r.request.PromptTokens, 0))
		}
	}
	return work(r.request.PromptTokens, output)
}

// work weighs a whole call in output tokens: prefill runs about twenty times faster than decoding.
func work(promptTokens, outputTokens int) int { return promptTokens/20 + outputTokens }

// governingSize is the size that the race's objective is expected to grow with.
func (r *Race) governingSize() int {
	if r.objective == nil {
		return 0
	}
	return r.size(r.objective.Metric)
}

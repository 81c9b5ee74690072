package liveness

import (
	"cmp"
	"time"
)

const (
	// LastHope is how long an answer that cannot be rescued waits for a dead target to wake. Its caller hears within 30 s.
	LastHope = 27 * time.Second
	// Prefill runs about prefillSpeed times faster than decoding.
	prefillSpeed = 20
	// unlimitedOutput stands for the length of an answer with no limit: a minute's work for a slow server.
	unlimitedOutput = 1200
)

// Work weighs a whole call in output tokens.
func Work(promptTokens, outputTokens int) int { return promptTokens/prefillSpeed + outputTokens }

// UnseenWork is the most that a target may have to do before a call shows anything. maxOutput is 0 without a limit.
func UnseenWork(streamed bool, promptTokens, maxOutput int) int {
	if streamed {
		return Work(promptTokens, 0)
	}
	return Work(promptTokens, cmp.Or(maxOutput, unlimitedOutput))
}

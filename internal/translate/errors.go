package translate

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// verdicts are the words with which providers refuse what a request says, and not how it is put.
var verdicts = []string{"policy", "content_filter", "content filter", "moderation", "invalid_prompt", "flagged", "request blocked"}

// Error restates a target's error so that the caller's own recovery knows it. A rejection may
// be of the translation, which another target would not get, unless it is a verdict on the content.
func Error(caller *wire.API, e wire.ProviderError) wire.ProviderError {
	const statusOverloaded, tooLong = 529, "prompt is too long"
	if e.Status == statusOverloaded && caller != wire.Messages {
		e.Status = http.StatusServiceUnavailable
	}
	switch e.Cause {
	case wire.ContextTooLong:
		// OpenAI's clients look for the code, and Anthropic's for the words.
		e.Status, e.Code = http.StatusBadRequest, "context_length_exceeded"
		if caller == wire.Messages && !strings.HasPrefix(e.Message, tooLong) {
			e.Message = tooLong + ": " + cmp.Or(e.Message, "it exceeds the context window")
		}
	case wire.Rejected:
		said := strings.ToLower(e.Code + " " + e.Message)
		if !slices.ContainsFunc(verdicts, func(word string) bool { return strings.Contains(said, word) }) {
			e.Cause, e.Unexplained = wire.Unsupported, false
		}
	}
	return e
}

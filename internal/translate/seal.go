package translate

import (
	"bytes"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// A seal stands in the place of a signature on the reasoning of a translated answer, so that clients
// keep the reasoning and send it back. It reads PREFIX ISSUER "." FORM "." PAYLOAD, and the payload
// is the target's own signature, if it gave one. It proves nothing and hides nothing.
type seal struct {
	form    reasoningForm
	payload text
}

// reasoningForm is how a target wrote its reasoning, and so how it wants it back.
type reasoningForm string

const (
	formThinking         reasoningForm = "thinking"
	formRedacted         reasoningForm = "redacted_thinking"
	formReasoning        reasoningForm = "reasoning"
	formReasoningContent reasoningForm = "reasoning_content"
	formThoughtSignature reasoningForm = "thought_signature"
)

func issuerTag(issuer string) string { return string(digest([]byte(issuer))[:8]) }

func (s seal) by(issuer string) text {
	return slices.Concat(text(wire.SealPrefix+issuer+"."+string(s.form)+"."), s.payload)
}

// openSeal gives the zero seal for any signature but one of this issuer's.
func openSeal(signature text, issuer string) seal {
	rest, sealed := bytes.CutPrefix(signature, []byte(wire.SealPrefix))
	tag, rest, _ := bytes.Cut(rest, []byte("."))
	if !sealed || string(tag) != issuer {
		return seal{}
	}
	form, payload, _ := bytes.Cut(rest, []byte("."))
	return seal{reasoningForm(form), payload}
}

package wire

import (
	"bytes"
	"slices"
	"unicode/utf8"
)

// isPlaceholder reports a JSON string that only fills the place of a signature, and that nobody checks.
// vLLM writes a random UUID in hex. Ollama writes the reasoning itself, where ciphertext would be base64.
func isPlaceholder(value []byte) bool {
	const quotedUUID, opening = 32 + len(`""`), 128
	if len(value) == 0 || value[0] != '"' {
		return false
	}
	isUUID := len(value) == quotedUUID && string(bytes.TrimLeft(value[1:], "0123456789abcdef")) == `"`
	isProse := slices.ContainsFunc(value[:min(len(value), opening)], func(c byte) bool { return c == ' ' || c >= utf8.RuneSelf })
	return isUUID || isProse || isSeal(value) || string(value) == waivedSignature
}

func isSigned(value node) bool {
	return value.isString() && value.filled() && !isPlaceholder(value.raw())
}

// WithoutReasoning removes the signed or encrypted reasoning from the history, so that a target
// other than its issuer accepts the request. The result is r and false if there is none to remove.
func (r *Request) WithoutReasoning() (edited *Request, changed bool) {
	if r.API.dropReasoning == nil {
		return r, false
	}
	edits := r.API.dropReasoning(r.prompt())
	if edits == nil {
		return r, false
	}
	edited = r.draft()
	edited.edits = append(edited.edits, edits...)
	edited.State = slices.DeleteFunc(slices.Clone(r.State), func(state State) bool { return state.Kind == StateSigned })
	edited.estimate()
	return edited, true
}

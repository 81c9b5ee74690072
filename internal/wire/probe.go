package wire

import (
	"encoding/json"
	"strconv"
)

// probeOutputTokens is the smallest output limit that every API accepts.
const probeOutputTokens = 16

// Probe describes a small real inference.
type Probe struct {
	Model  string
	Prompt string
	// CapField names the output limit in a chat request.
	CapField string
}

// ProbeBody returns the request for a probe, streamed where the API can.
func (a *API) ProbeBody(p Probe) []byte {
	body := `{"model":` + quote(p.Model)
	if a.Streams() {
		body += `,"stream":true,` + quote(a.LimitField(p.CapField)) + ":" + strconv.Itoa(probeOutputTokens)
	}
	if a.Stores {
		body += `,"store":false`
	}
	return []byte(body + "," + a.PromptMember(p.Prompt) + "}")
}

// PromptMember returns the member of a request that asks this one question.
func (a *API) PromptMember(text string) string {
	prompt := quote(text)
	if a.promptIsMessages {
		prompt = `[{"role":"user","content":` + prompt + `}]`
	}
	return quote(a.promptField) + ":" + prompt
}

func quote(s string) string { return string(marshal(s)) }

// marshal encodes a value made of strings, numbers and raw JSON, which cannot fail.
func marshal[T any](value T) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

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
func (a *API) ProbeBody(p Probe) []byte { return a.probe(p) }

// object builds a probe's body. Members are already JSON.
func (p Probe) object(members string) []byte {
	return []byte(`{"model":` + quote(p.Model) + `,` + members + `}`)
}

func (p Probe) streamed(capField, input string) []byte {
	return p.object(`"stream":true,` + quote(capField) + `:` + strconv.Itoa(probeOutputTokens) + `,` + input)
}

func (p Probe) messages() string {
	return `"messages":[{"role":"user","content":` + quote(p.Prompt) + `}]`
}

func quote(s string) string { return string(marshal(s)) }

// marshal encodes a value made of strings, numbers and raw JSON, which cannot fail.
func marshal[T any](value T) []byte {
	encoded, _ := json.Marshal(value)
	return encoded
}

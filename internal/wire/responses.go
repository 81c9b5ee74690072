package wire

import (
	"strings"

	"github.com/tidwall/gjson"
)

// Responses is OpenAI's Responses API.
var Responses = &API{
	Name:        "responses",
	Path:        "/responses",
	dialect:     responsesDialect{},
	promptField: "input",
	classify:    classifyResponses,
	probe: func(p Probe) []byte {
		return p.streamed("max_output_tokens", `"store":false,"input":`+quote(p.Prompt))
	},
	usage: responsesUsage,
}

var responsesCompact = &API{
	Name:        "responses",
	Path:        "/responses/compact",
	Auxiliary:   true,
	dialect:     responsesDialect{},
	promptField: "input",
	usage:       responsesUsage,
}

func classifyResponses(s *Stream, data string) Kind {
	event := gjson.Get(data, "type").Str
	switch {
	case strings.HasSuffix(event, ".delta"):
		return Output
	case event == "response.completed", event == "response.incomplete":
		s.readUsage(data, "response.usage")
		return End
	case event == "response.failed", event == "error":
		return Failure
	case event == "keepalive":
		return Keepalive
	case event == "response.output_item.done", strings.Contains(event, "_call."):
		// A finished item is output, and a hosted tool at work may have side
		// effects that a second target would repeat.
		return Output
	}
	return Preamble
}

func responsesUsage(usage gjson.Result) Usage {
	return Usage{Input: count(usage, "input_tokens"), Output: count(usage, "output_tokens")}
}

// responsesDialect differs from the other OpenAI routes in its error event.
type responsesDialect struct{ openAI }

// errorEvent carries the flat fields of the specification and also the nested
// object, which is the only form that every official SDK raises on.
func (responsesDialect) errorEvent(p *Problem) []byte {
	return frame("error", marshal(struct {
		Type    string      `json:"type"`
		Code    string      `json:"code"`
		Message string      `json:"message"`
		Param   *string     `json:"param"`
		Error   openAIError `json:"error"`
	}{Type: "error", Code: p.Code, Message: p.Message, Error: newOpenAIError(p)}))
}

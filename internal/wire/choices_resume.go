package wire

import (
	"slices"

	"github.com/tidwall/gjson"
)

// chunkIdentity is the same in every chunk of a chat or completions stream.
var chunkIdentity = []string{"id", "created", "model"}

func readChunk(chunk gjson.Result) (p part) {
	for key, value := range chunk.ForEach {
		switch key.Str {
		case "choices":
			for position, choice := range value.ForEach {
				p.foreign = p.foreign || position.Num > 0
				choice.ForEach(p.takeChoiceField)
			}
		case "usage":
			p.prompt, p.reported = count(value, "prompt_tokens"), max(p.reported, count(value, "completion_tokens"))
		case "timings": // llama.cpp
			p.reported = max(p.reported, count(value, "predicted_n"))
		}
	}
	p.opens = p == part{}
	return p
}

func (p *part) takeChoiceField(key, value gjson.Result) bool {
	switch {
	case isEmpty(value):
	case key.Str == "delta":
		value.ForEach(p.takeDeltaField)
	case key.Str == "text" && value.Type == gjson.String:
		p.text, p.textPath = value.Str, "choices.0.text"
	case key.Str == "finish_reason":
		p.closes = true
	case key.Str == "index":
		p.foreign = p.foreign || value.Int() != 0
	case slices.Contains([]string{"text", "logprobs", "token_ids"}, key.Str):
		p.foreign = true
	}
	return true
}

func (p *part) takeDeltaField(key, value gjson.Result) bool {
	switch {
	case key.Str == "role", isEmpty(value):
	case key.Str == "content" && value.Type == gjson.String:
		p.text, p.textPath = value.Str, "choices.0.delta.content"
	default:
		p.foreign = true
	}
	return true
}

// noteChunk waits for text, since Azure opens with a chunk whose identity is empty.
func noteChunk(t *Transcript, chunk gjson.Result, p part) {
	if t.identity == nil && p.text != "" {
		t.remember(chunk, chunkIdentity...)
	}
}

func restateChunk(t *Transcript, chunk gjson.Result, _ part) string {
	data := withRaw(chunk.Raw, "choices.0.delta.role", "")
	for _, path := range chunkIdentity {
		data = withRaw(data, path, t.remembered(path))
	}
	if usage := chunk.Get("usage"); usage.IsObject() && !isEmpty(usage) {
		data = withRaw(data, "usage", t.totalUsage(usage, "prompt_tokens", "completion_tokens"))
	}
	return data
}

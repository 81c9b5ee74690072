package sim

// completions is the legacy /v1/completions.
type completions struct{ openAI }

type textChoice struct {
	Index        int     `json:"index"`
	Text         string  `json:"text"`
	FinishReason *string `json:"finish_reason"`
}

func textCompletion(a *answer, text string, finish *string) completion[textChoice] {
	return completion[textChoice]{
		ID: "cmpl-" + a.id, Object: "text_completion", Created: a.created, Model: a.model,
		Choices: []textChoice{{Text: text, FinishReason: finish}},
	}
}

func (completions) whole(a *answer) []byte {
	return encode(textCompletion(a, a.text(), finishReason(a)).withUsage(a))
}

func (completions) preamble(*answer) []byte { return nil }

func (completions) token(a *answer, i int) []byte {
	return dataEvent(encode(textCompletion(a, a.tokens[i], nil)))
}

func (completions) ending(a *answer) []byte {
	return textCompletion(a, "", finishReason(a)).asEnding(a)
}

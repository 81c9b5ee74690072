package wire

import "github.com/tidwall/gjson"

// Completions is OpenAI's legacy text completion API.
var Completions = &API{
	Name:           "completions",
	Path:           "/completions",
	Operation:      "text_completion",
	UsageOnRequest: true,
	Openings:       []string{"prompt", "prompt.0"},
	dialect:        openAI{},
	promptField:    "prompt",
	batchesPrompts: true,
	classify:       classifyCompletions,
	inspect:        classifyCompletions,
	endsWithDone:   true,
	usage:          choicesUsage,
	varying:        places(choicesVarying, marks{"choices.#.text": markText}),
	limit:          outputLimit{field: "max_tokens", implied: 16, choices: true},
	resume:         &resumption{ending: promptEnding, read: readChunk, note: noteChunk, restate: restateChunk},
	reply:          completionsReply,
}

func classifyCompletions(s *Stream, data string) Kind {
	return classifyChoices(s, data, func(choice gjson.Result) bool { return !isEmpty(choice.Get("text")) })
}

func completionsReply(r Reply) []byte {
	reply, text := choicesReply{r, "cmpl-", "text_completion"}, `"text":`+quote(r.Text)
	if r.Stream {
		return reply.streamed(text, `"text":""`)
	}
	return reply.whole(text)
}

func promptEnding(prompt node) (text node, ok bool) {
	if prompt.isArray() {
		prompt = prompt.last()
	}
	return prompt, prompt.isString()
}

package wire

import "github.com/tidwall/gjson"

// Completions is OpenAI's legacy text completion API.
var Completions = &API{
	Name:        "completions",
	Path:        "/completions",
	dialect:     openAI{},
	promptField: "prompt",
	classify:    func(s *Stream, data string) Kind { return classifyChoices(s, data, completionChoiceHasOutput) },
	probe:       func(p Probe) []byte { return p.streamed("max_tokens", `"prompt":`+quote(p.Prompt)) },
	usage:       choicesUsage,
}

func completionChoiceHasOutput(choice gjson.Result) bool { return !isEmpty(choice.Get("text")) }

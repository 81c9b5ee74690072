package wire

// Embeddings is OpenAI's embeddings API. It never streams.
var Embeddings = &API{
	Name:        "embeddings",
	Path:        "/embeddings",
	dialect:     openAI{},
	promptField: "input",
	probe:       func(p Probe) []byte { return p.object(`"input":` + quote(p.Prompt)) },
	usage:       choicesUsage,
}

package wire

// Embeddings is OpenAI's embeddings API. It never streams.
var Embeddings = &API{
	Name:        "embeddings",
	Path:        "/embeddings",
	Operation:   "embeddings",
	Vectors:     true,
	Openings:    []string{"input", "input.0"},
	dialect:     openAI{},
	promptField: "input",
	usage:       choicesUsage,
}

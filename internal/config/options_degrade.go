package config

// Degrade is the service that a class gets when no target can meet its objectives.
type Degrade struct {
	// The most output tokens of a degraded request. Default: no limit.
	CapOutput *int `json:"cap_output,omitempty"`
	// The most prompt tokens of a degraded request. Default: no limit.
	TrimContext *int `json:"trim_context,omitempty"`
	// Tried in order; the first that can serve does.
	Steps []DegradeStep `json:"steps,omitempty"`
}

// DegradeStep is one way to serve. It has exactly one field set.
type DegradeStep struct {
	// Admits targets against a looser objective. Neighbouring ones apply
	// together, until one repeats a metric and percentile.
	Objective *LooserObjective `json:"objective,omitempty"`
	// Asks for another model.
	Model *ModelSwap `json:"model,omitempty"`
	// Makes a job, with this long to finish, of a request that has "Prefer: respond-async".
	Async Duration `json:"async,omitempty"`
	// Answers with this text. Placeholders in it stay as they are.
	Reply *string `json:"reply,omitempty"`
	// Refuses the request.
	Reject bool `json:"reject,omitempty"`
}

// LooserObjective replaces a class's objectives for one metric. All fields are required.
type LooserObjective struct {
	// "ttft", "total" or "token_gap".
	Metric string `json:"metric"`
	// A percentile, such as "p95".
	Percentile string   `json:"percentile"`
	Limit      Duration `json:"limit"`
}

// ModelSwap names two models as clients do. Both are required.
type ModelSwap struct {
	// The model to replace, or a prefix followed by "*".
	From string `json:"from"`
	// The model to use. Some target must serve it.
	To string `json:"to"`
}

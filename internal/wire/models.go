package wire

// model has the fields of both families' model objects, so that either SDK can read it.
type model struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int    `json:"created"`
	OwnedBy     string `json:"owned_by"`
	Type        string `json:"type"`
	DisplayName string `json:"display_name"`
	CreatedAt   string `json:"created_at"`
}

func newModel(name string) model {
	return model{ID: name, Object: "model", OwnedBy: "llm_failover", Type: "model", DisplayName: name, CreatedAt: "1970-01-01T00:00:00Z"}
}

// ModelBody is the answer to GET /v1/models/NAME.
func ModelBody(name string) []byte { return marshal(newModel(name)) }

// ModelListBody is the answer to GET /v1/models.
func ModelListBody(names []string) []byte {
	models := make([]model, len(names))
	for i, name := range names {
		models[i] = newModel(name)
	}
	return marshal(struct {
		Object  string  `json:"object"`
		Data    []model `json:"data"`
		HasMore bool    `json:"has_more"`
	}{Object: "list", Data: models})
}

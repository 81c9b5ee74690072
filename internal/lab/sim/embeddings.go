package sim

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"math"

	"github.com/tidwall/gjson"
)

// EmbeddingSize is the length of every vector.
const EmbeddingSize = 8

// embeddings is /v1/embeddings, which never streams.
type embeddings struct{ openAI }

type embeddingList struct {
	Object string      `json:"object"`
	Model  string      `json:"model"`
	Data   []embedding `json:"data"`
	Usage  struct {
		PromptTokens int `json:"prompt_tokens"`
		TotalTokens  int `json:"total_tokens"`
	} `json:"usage"`
}

type embedding struct {
	Object string          `json:"object"`
	Index  int             `json:"index"`
	Vector json.RawMessage `json:"embedding"` // numbers, or base64 on request
}

func (embeddings) whole(a *answer) []byte {
	input := a.field("input")
	inputs := input.Array()
	if len(inputs) > 0 && inputs[0].Type == gjson.Number {
		inputs = []gjson.Result{input} // one text, given as token ids
	}
	asBase64 := a.field("encoding_format").Str == "base64"

	list := embeddingList{Object: "list", Model: a.model, Data: make([]embedding, len(inputs))}
	list.Usage.PromptTokens, list.Usage.TotalTokens = a.promptTokens(), a.promptTokens()
	for i, text := range inputs {
		list.Data[i] = embedding{Object: "embedding", Index: i, Vector: embed(text.String(), asBase64)}
	}
	return encode(list)
}

// embed gives equal texts equal vectors, in every region.
func embed(text string, asBase64 bool) json.RawMessage {
	digest := sha256.Sum256([]byte(text))
	var vector [EmbeddingSize]float32
	var packed []byte
	for i := range vector {
		vector[i] = float32(int8(digest[i])) / 128
		packed = binary.LittleEndian.AppendUint32(packed, math.Float32bits(vector[i]))
	}
	if asBase64 {
		return encode(packed)
	}
	return encode(vector)
}

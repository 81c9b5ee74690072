package sim

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

const (
	maxBody         = 64 << 20
	maxOutputTokens = 1 << 17
)

// Arrival is an inference request as the region received it.
type Arrival struct {
	Time   time.Time
	Region string
	Path   string
	Query  string
	Header http.Header
	Body   []byte

	Model       string
	User        string // the body's user field
	Stream      bool
	PromptBytes int
}

// request holds the fields that the APIs have in common, whatever each calls them.
type request struct {
	body   []byte
	valid  bool
	model  string
	user   string
	stream bool
	prompt string
	limit  gjson.Result
	tool   string // the first tool's name
}

func readRequest(w http.ResponseWriter, req *http.Request) (request, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, req.Body, maxBody))
	if err != nil {
		return request{}, err
	}
	if !gjson.ValidBytes(body) {
		return request{body: body}, nil
	}
	in := request{body: body, valid: true}
	var instructions, conversation strings.Builder
	gjson.ParseBytes(body).ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "model":
			in.model = value.Str
		case "user":
			in.user = value.Str
		case "stream":
			in.stream = value.Bool()
		case "system", "instructions":
			collectText(&instructions, value)
		case "messages", "input", "prompt":
			collectText(&conversation, value)
		case "max_tokens", "max_completion_tokens", "max_output_tokens":
			// As in vLLM, the newer name wins over max_tokens.
			if value.Type != gjson.Null && (key.Str != "max_tokens" || !in.limit.Exists()) {
				in.limit = value
			}
		case "tools":
			if in.tool = value.Get("0.function.name").Str; in.tool == "" {
				in.tool = value.Get("0.name").Str
			}
		}
		return true
	})
	in.prompt = instructions.String() + conversation.String()
	return in, nil
}

// collectText gathers what a model would read from a string, a list of
// messages or a list of content parts.
func collectText(text *strings.Builder, value gjson.Result) {
	switch value.Type {
	case gjson.String:
		text.WriteString(value.Str)
	case gjson.JSON:
		isList := value.IsArray()
		value.ForEach(func(key, child gjson.Result) bool {
			if isList || key.Str == "content" || key.Str == "text" || key.Str == "output" {
				collectText(text, child)
			}
			return true
		})
	}
}

// problem says why the request deserves a 400, or returns "".
func (in request) problem() string {
	switch {
	case !in.valid:
		return "The body is not valid JSON."
	case in.model == "":
		return "The model field is required."
	case in.limit.Exists() && (in.limit.Type != gjson.Number || in.limit.Num < 1 || in.limit.Num > maxOutputTokens):
		return fmt.Sprintf("The output limit must be a number from 1 to %d.", maxOutputTokens)
	}
	return ""
}

func (in request) promptTokens() int {
	return max(1, (len(in.prompt)+BytesPerToken-1)/BytesPerToken)
}

// trailingAnswer is the text of the last message, if that is the assistant's.
func (in request) trailingAnswer() string {
	var text strings.Builder
	for _, list := range []string{"messages", "input"} {
		if turns := in.field(list).Array(); len(turns) > 0 && turns[len(turns)-1].Get("role").Str == "assistant" {
			collectText(&text, turns[len(turns)-1])
		}
	}
	return text.String()
}

func (in request) field(path string) gjson.Result { return gjson.GetBytes(in.body, path) }

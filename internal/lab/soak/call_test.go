package soak

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// api says where a route keeps things, as gjson paths.
type api struct {
	path, limitField string
	// prompt is a format for the request's member, and promptAt finds its text again.
	prompt, promptAt string
	wholeText        string
	// In a stream, an event with a value at finishAt shows that the answer is whole.
	deltaText, idAt, modelAt, finishAt string
}

const (
	// The older exchange is there for trim_context to drop.
	conversation = `"messages":[{"role":"user","content":"old"},{"role":"assistant","content":"ok"},{"role":"user","content":%q}]`
	lastTurn     = `messages.#(role=="user")#.content|@reverse|0`
)

var (
	embeddings = &api{path: "/v1/embeddings", prompt: `"input":%q`, promptAt: "input"}
	apis       = []*api{embeddings, {
		path: "/v1/chat/completions", limitField: "max_tokens", prompt: conversation, promptAt: lastTurn,
		wholeText: "choices.0.message.content", deltaText: "choices.0.delta.content", idAt: "id", modelAt: "model", finishAt: "choices.0.finish_reason",
	}, {
		path: "/v1/completions", limitField: "max_tokens", prompt: `"prompt":%q`, promptAt: "prompt",
		wholeText: "choices.0.text", deltaText: "choices.0.text", idAt: "id", modelAt: "model", finishAt: "choices.0.finish_reason",
	}, {
		path: "/v1/responses", limitField: "max_output_tokens", prompt: `"input":%q`, promptAt: "input",
		wholeText: "output.0.content.0.text", deltaText: "delta", idAt: "item_id", modelAt: "response.model", finishAt: "response.usage.total_tokens",
	}, {
		path: "/v1/messages", limitField: "max_tokens", prompt: conversation, promptAt: lastTurn,
		wholeText: "content.0.text", deltaText: "delta.text", idAt: "message.id", modelAt: "message.model", finishAt: "delta.stop_reason",
	}}
)

// manner is how a client behaves.
type manner string

const (
	prompt          manner = "prompt"
	sendsSlowly     manner = "sends slowly"
	readsSlowly     manner = "reads slowly"
	leavesInUpload  manner = "leaves in the upload"
	leavesWaiting   manner = "leaves while waiting"
	leavesAtHeaders manner = "leaves at the headers"
	leavesInAnswer  manner = "leaves in the answer"
)

var (
	patientManners = []manner{prompt, prompt, prompt, prompt, prompt, prompt, sendsSlowly, readsSlowly}
	leavingManners = []manner{leavesInUpload, leavesWaiting, leavesAtHeaders, leavesInAnswer}
)

// call is one client's request. Its marker travels in a header and fills its body.
type call struct {
	api                  *api
	marker, class, model string
	stream               bool
	repeats, tokens      int
	manner               manner
	// arrived says that some target got it, and continued that one was asked to go on from part of an answer.
	arrived, continued atomic.Bool
}

const markerPrefix = "soak-"

func newCall(random *rand.Rand, name string, classes []string, manners []manner) *call {
	c := &call{
		api: pick(random, apis), class: pick(random, classes), manner: pick(random, manners),
		repeats: 1 + random.IntN(1<<random.IntN(15)), tokens: 1 + random.IntN(40),
	}
	c.marker = fmt.Sprintf("%s%s*%d", markerPrefix, name, c.repeats)
	c.stream = c.api != embeddings && random.IntN(3) > 0
	// One model is renamed on the way. The other comes back in the answer, and so marks that too.
	c.model = pick(random, []string{"large", "own-" + name})
	if c.manner == readsSlowly {
		c.tokens *= 10
	}
	return c
}

func pick[T any](random *rand.Rand, from []T) T { return from[random.IntN(len(from))] }

func (c *call) String() string {
	return fmt.Sprintf("%s (%s, stream %t, class %s, model %s, %d tokens, %s)", c.marker, c.api.path, c.stream, c.class, c.model, c.tokens, c.manner)
}

func (c *call) kind() string { return fmt.Sprintf("%s, stream %t", c.api.path, c.stream) }

func promptOf(marker string, repeats int) string { return strings.Repeat(marker+"\n", repeats) }

func (c *call) body() string {
	user := `"user":%q`
	if c.api.path == "/v1/messages" {
		user = `"metadata":{"user_id":%q}`
	}
	body := fmt.Sprintf(`{`+user+`,`+c.api.prompt+`,"model":%q`, c.marker, promptOf(c.marker, c.repeats), c.model)
	if c.api != embeddings {
		body += fmt.Sprintf(`,"stream":%t,%q:%d`, c.stream, c.api.limitField, c.tokens)
	}
	return body + "}"
}

// checkArrival compares the body that a target got with the marker in its headers.
func checkArrival(got sim.Arrival) error {
	marker := got.Header.Get("User-Agent")
	if !gjson.ValidBytes(got.Body) {
		return fmt.Errorf("the body of %q is not JSON", marker)
	}
	if !strings.HasPrefix(marker, markerPrefix) {
		if strings.Contains(string(got.Body), markerPrefix) {
			return errors.New("a probe holds a client's text")
		}
		return nil
	}
	var repeats int
	if _, err := fmt.Sscan(marker[strings.IndexByte(marker, '*')+1:], &repeats); err != nil {
		return err
	}
	for _, api := range apis {
		if api.path != got.Path {
			continue
		}
		// A resumed completion has the answer so far after its prompt.
		sent := cmp.Or(gjson.GetBytes(got.Body, api.promptAt).Str, gjson.GetBytes(got.Body, "input.0.content").Str)
		rest, intact := strings.CutPrefix(sent, promptOf(marker, repeats))
		if _, err := countRecitals(rest); intact && err == nil && cmp.Or(got.User, gjson.GetBytes(got.Body, "metadata.user_id").Str) == marker {
			return nil
		}
	}
	return fmt.Errorf("the body of %q is not the one that was sent", marker)
}

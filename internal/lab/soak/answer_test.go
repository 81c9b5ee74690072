package soak

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// The honest ends of a request that got a 200.
const (
	whole   = "whole"
	resumed = "resumed"
	replied = "replied"
	cut     = "cut with an error"
)

const translated = "translated"

var words = strings.Fields(sim.Recite(26))

// countRecitals says how often the alphabet starts afresh, as it does when east is asked to continue.
func countRecitals(text string) (recitals int, err error) {
	for next := 0; text != ""; next++ {
		if next == 0 || !strings.HasPrefix(text, " "+words[next%len(words)]) {
			recitals, next = recitals+1, 0
		}
		var inOrder bool
		if text, inOrder = strings.CutPrefix(text, " "+words[next%len(words)]); !inOrder {
			return 0, fmt.Errorf("the text is out of order at %.40q", text)
		}
	}
	return recitals, nil
}

// checkAnswer says how a 200 ended. degraded is its LLM-Degraded header.
func (c *call) checkAnswer(body, degraded string, stream bool) (string, error) {
	if stream {
		return c.checkStream(body, degraded)
	}
	if !gjson.Valid(body) {
		return "", errors.New("the answer is not JSON")
	}
	if err := c.checkModel(gjson.Get(body, "model").Str, degraded); err != nil {
		return "", err
	}
	if c.api != embeddings {
		return c.checkText(gjson.Get(body, c.api.wholeText).Str, degraded, false)
	}
	digest := sha256.Sum256([]byte(promptOf(c.marker, c.repeats)))
	for i := range sim.EmbeddingSize {
		if gjson.Get(body, fmt.Sprint("data.0.embedding.", i)).Num*128 != float64(int8(digest[i])) {
			return "", errors.New("the vector is not that of the input")
		}
	}
	return whole, nil
}

func (c *call) checkModel(got, degraded string) error {
	want := c.model
	switch {
	case got == "" || strings.Contains(degraded, "reply"):
		return nil
	case strings.Contains(degraded, "model"):
		want = "their-small"
	case c.model == "large":
		want = "their-large"
	}
	if got != want {
		return fmt.Errorf("the answer is from the model %q, want %q", got, want)
	}
	return nil
}

func (c *call) checkStream(body, degraded string) (string, error) {
	if !strings.HasSuffix(body, "\n\n") {
		return "", errors.New("the stream ends inside an event")
	}
	var text strings.Builder
	var id string
	var finished, failed bool
	for line := range strings.Lines(body) {
		data, isData := strings.CutPrefix(strings.TrimSpace(line), "data: ")
		if !isData || data == "[DONE]" {
			continue
		}
		if !gjson.Valid(data) {
			return "", fmt.Errorf("an event is not JSON: %q", data)
		}
		event := gjson.Parse(data)
		if event.Get("error").IsObject() {
			failed = true
			continue
		}
		if own := event.Get(c.api.idAt).Str; own != "" {
			if id != "" && own != id {
				return "", fmt.Errorf("the answers %s and %s are spliced", id, own)
			}
			id = own
		}
		if err := c.checkModel(event.Get(c.api.modelAt).Str, degraded); err != nil {
			return "", err
		}
		delta := event.Get(c.api.deltaText).Str
		if delta != "" && (finished || failed) {
			return "", errors.New("text follows the end")
		}
		text.WriteString(delta)
		finished = finished || event.Get(c.api.finishAt).Type != gjson.Null
	}
	if finished == failed {
		return "", fmt.Errorf("want either an ending or an error: finished %t, failed %t", finished, failed)
	}
	return c.checkText(text.String(), degraded, failed)
}

func (c *call) checkText(text, degraded string, failed bool) (string, error) {
	if strings.Contains(degraded, "reply") {
		if text != replyText || failed {
			return "", errors.New("the reply is not the configured one")
		}
		return replied, nil
	}
	want, got := c.tokens, strings.Count(text, " ")
	if strings.Contains(degraded, "cap_output") {
		want = min(want, outputCap)
	}
	recitals, err := countRecitals(text)
	switch {
	case err != nil:
		return "", err
	case recitals > 1:
		return "", fmt.Errorf("%d answers are spliced", recitals)
	case got > want || got < want && !failed:
		return "", fmt.Errorf("the answer has %d tokens, want %d", got, want)
	case failed:
		return cut, nil
	case c.continued.Load():
		return resumed, nil
	}
	return whole, nil
}

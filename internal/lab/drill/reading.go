package drill

import (
	"bufio"
	"io"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// reading follows one answer as its client sees it.
type reading struct {
	// clock is read at each token and at the end, and gives the time so far.
	clock func() time.Duration

	Outcome
	text      strings.Builder
	signature string
	// finished says that a reason for stopping came, and done that the last event did.
	finished, done, failed bool
}

// read takes a response's body to its end.
func (r *reading) read(kind callKind, body io.Reader, call Call) Outcome {
	want := sim.Prose(call.OutputTokens)
	switch kind {
	case streamedChat:
		r.readEvents(body, r.chatEvent)
	case streamedMessages:
		r.readEvents(body, r.messagesEvent)
	case plainChat:
		r.readWhole(body, r.chatCompletion)
	case embedding:
		want = ""
		r.readWhole(body, r.embeddings)
	}
	r.tick()
	ended := r.finished && r.done && !r.failed
	r.Complete = ended && r.text.String() == want
	r.Garbled = !r.Complete && (ended || !strings.HasPrefix(want, r.text.String()))
	return r.Outcome
}

func (r *reading) tick() {
	now := r.clock()
	if r.Answered {
		r.LongestPause = max(r.LongestPause, now-r.Took)
	}
	r.Took = now
}

// hear takes a piece of the answer.
func (r *reading) hear(text string) {
	r.text.WriteString(text)
	r.tick()
	if !r.Answered {
		r.Answered, r.FirstToken = true, r.Took
	}
}

func (r *reading) readEvents(stream io.Reader, take func(data string)) {
	lines := bufio.NewScanner(stream)
	for lines.Scan() {
		if data, isData := strings.CutPrefix(lines.Text(), "data: "); isData {
			take(data)
		}
	}
	r.failed = r.failed || lines.Err() != nil
}

func (r *reading) chatEvent(data string) {
	if token := gjson.Get(data, "choices.0.delta.content").Str; token != "" {
		if !r.Answered {
			r.Region = sim.RegionOf(gjson.Get(data, "id").Str)
		}
		r.hear(token)
		return
	}
	r.finished = r.finished || gjson.Get(data, "choices.0.finish_reason").Str != ""
	r.failed = r.failed || gjson.Get(data, "error").Exists()
	r.done = r.done || data == "[DONE]"
}

func (r *reading) messagesEvent(data string) {
	switch event := gjson.Parse(data); event.Get("type").Str {
	case "message_start":
		r.Region = sim.RegionOf(event.Get("message.id").Str)
	case "content_block_delta":
		r.signature += event.Get("delta.signature").Str
		if token := event.Get("delta.text").Str; token != "" {
			r.hear(token)
		}
	case "message_delta":
		r.finished = event.Get("delta.stop_reason").Str != ""
	case "message_stop":
		r.done = true
	case "error":
		r.failed = true
	}
}

func (r *reading) readWhole(body io.Reader, take func(gjson.Result)) {
	whole, err := io.ReadAll(body)
	r.done = err == nil && gjson.ValidBytes(whole)
	if r.done {
		take(gjson.ParseBytes(whole))
	}
}

func (r *reading) chatCompletion(completion gjson.Result) {
	r.finished = completion.Get("choices.0.finish_reason").Str != ""
	if r.finished {
		r.Region = sim.RegionOf(completion.Get("id").Str)
		r.hear(completion.Get("choices.0.message.content").Str)
	}
}

func (r *reading) embeddings(list gjson.Result) {
	r.finished = list.Get("data.0.embedding.#").Int() == sim.EmbeddingSize
	if r.finished {
		r.hear("")
	}
}

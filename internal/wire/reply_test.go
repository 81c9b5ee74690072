package wire_test

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const awkwardText = "Busy \"now\" \\ 100%s <b>é\r\n\r\nevent: error\ndata: [DONE]\n\n\x00\u2028"

var replyPaths = map[string]struct{ whole, delta string }{
	"chat":        {"choices.0.message.content", "choices.0.delta.content"},
	"completions": {"choices.0.text", "choices.0.text"},
	"responses":   {"output.0.content.0.text", "delta"},
	"messages":    {"content.0.text", "delta.text"},
}

func options() wire.Reply {
	return wire.Reply{ID: "1", Model: `m"`, Text: awkwardText, Now: time.Unix(1700000000, 0)}
}

func TestWholeReply(t *testing.T) {
	for api, paths := range replyPaths {
		body, ok := wire.Named(api).ReplyBody(options())
		kind, _ := wire.Named(api).InspectAnswer(body)
		if !ok || kind != wire.Output || gjson.GetBytes(body, paths.whole).Str != awkwardText || gjson.GetBytes(body, "model").Str != `m"` {
			t.Errorf("%s: got %s, %v", api, body, ok)
		}
		if issued := new(wire.Request).Kept(wire.Named(api).Issued(body)); len(issued) > 0 {
			t.Errorf("%s: the reply issues %v, which no target holds", api, issued)
		}
	}
}

// readReply returns the data of each event, once it has checked that they make a whole answer.
func readReply(t *testing.T, api string, r wire.Reply) (events []gjson.Result) {
	t.Helper()
	r.Stream = true
	body, _ := wire.Named(api).ReplyBody(r)
	framer, stream := wire.NewFramer(bytes.NewReader(body)), wire.NewStream(&wire.Request{API: wire.Named(api), Choices: max(1, r.Choices)})
	var kinds []wire.Kind
	for event, err := framer.Next(); err == nil; event, err = framer.Next() {
		data := gjson.ParseBytes(event.Data)
		if event.Name != data.Get("type").Str || string(event.Data) == "[DONE]" && !stream.Finished() {
			t.Errorf("%s: %q is misnamed or early", api, event.Raw)
		}
		kinds, events = append(kinds, stream.Classify(event)), append(events, data)
	}
	if slices.Index(kinds, wire.End) != len(kinds)-1 || slices.Max(kinds) != wire.End || len(framer.Rest().Raw) > 0 {
		t.Fatalf("%s: got kinds %v from %s", api, kinds, body)
	}
	return events
}

func TestStreamedReply(t *testing.T) {
	for api, paths := range replyPaths {
		text := ""
		for _, event := range readReply(t, api, options()) {
			text += event.Get(paths.delta).Str
		}
		if text != awkwardText {
			t.Errorf("%s: got %q", api, text)
		}
	}
}

func TestReplyGivesEachChoiceAndUsageOnlyIfAsked(t *testing.T) {
	for _, api := range []string{"chat", "completions"} {
		r := options()
		r.Choices = 3
		if body, _ := wire.Named(api).ReplyBody(r); gjson.GetBytes(body, "choices.#.index").Raw != "[0,1,2]" {
			t.Errorf("%s: got %s", api, body)
		}
		for _, r.Usage = range []bool{false, true} {
			events := readReply(t, api, r)
			if last := events[len(events)-2]; last.Get("usage").IsObject() != r.Usage || (last.Get("choices.#").Int() == 0) != r.Usage {
				t.Errorf("%s: with usage %v, the last chunk is %s", api, r.Usage, last.Raw)
			}
		}
	}
}

func TestNoReplyWithoutText(t *testing.T) {
	for _, api := range []*wire.API{wire.Embeddings, wire.Pass("/images")} {
		if body, ok := api.ReplyBody(options()); ok {
			t.Errorf("%s: got %s", api.Path, body)
		}
	}
}

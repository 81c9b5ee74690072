package wire

import (
	"strconv"

	"github.com/tidwall/gjson"
)

// messagesResumption continues an answer's first block, if that is text.
var messagesResumption = &resumption{
	ending: messageEnding, turn: messageTurn, doubtful: true,
	read: readMessageEvent, note: func(*Transcript, gjson.Result, part) {}, restate: restateMessageEvent,
}

func readMessageEvent(event gjson.Result) part {
	first := event.Get("index").Int() == 0
	switch event.Get("type").Str {
	case "ping":
		return part{}
	case "message_start":
		return part{opens: true}
	case "content_block_start":
		block := event.Get("content_block")
		if first && block.Get("type").Str == "text" && !hasAny(block, "text", "citations") {
			return part{opens: true}
		}
	case "content_block_delta":
		if delta := event.Get("delta"); first && delta.Get("type").Str == "text_delta" {
			return part{text: delta.Get("text").Str, textPath: "delta.text"}
		}
	case "content_block_stop", "message_delta", "message_stop":
		return part{closes: true, reported: count(event, "usage.output_tokens")}
	}
	return part{foreign: true}
}

// restateMessageEvent leaves out the continuation's input, so that the counts of the first message_start stand.
func restateMessageEvent(t *Transcript, event gjson.Result, _ part) string {
	data := event.Raw
	if event.Get("type").Str == "message_delta" {
		data = withRaw(data, "usage", `{"output_tokens":`+strconv.Itoa(t.tokens)+`}`)
	}
	return data
}

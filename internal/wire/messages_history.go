package wire

import "strings"

func messagesTurn(message node) (turn, bool) {
	t := turn{role: message.get("role").word()}
	for block := range message.get("content").elements() {
		switch kind := block.get("type").word(); {
		case strings.HasSuffix(kind, "tool_use"):
			t.calls = append(t.calls, block.get("id").word())
		case strings.HasSuffix(kind, "tool_result"):
			t.results = append(t.results, block.get("tool_use_id").word())
		}
	}
	return t, t.role != ""
}

// dropThinkingBlocks takes a message whole if nothing else is in it, since an empty one is refused.
// Where a tool loop loses its thinking, Anthropic turns thinking off for the rest of that turn.
func dropThinkingBlocks(messages node) (edits []edit) {
	for message := range messages.elements() {
		before, others := len(edits), false
		for block := range message.get("content").elements() {
			kind := block.get("type").word()
			if kind == "thinking" && isSigned(block.get("signature")) || kind == "redacted_thinking" {
				edits = append(edits, block.removed())
			} else {
				others = true
			}
		}
		if len(edits) > before && !others {
			edits = append(edits[:before], message.removed())
		}
	}
	return edits
}

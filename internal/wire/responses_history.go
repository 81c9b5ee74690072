package wire

import (
	"cmp"
	"strings"
)

func responsesTurn(item node) (turn, bool) {
	kind, id := item.get("type").word(), item.get("id").word()
	t := turn{role: item.get("role").word(), leadsOn: kind == "reasoning"}
	switch {
	case kind == "mcp_approval_response":
		t.results = []string{item.get("approval_request_id").word()}
	case strings.HasSuffix(kind, "_output"):
		t.results = []string{cmp.Or(item.get("call_id").word(), id)}
	case strings.HasSuffix(kind, "_call"), kind == "mcp_approval_request":
		t.calls = []string{cmp.Or(item.get("call_id").word(), id)}
	}
	return t, kind != "" || t.role != "" || id != ""
}

// dropReasoningItems also takes the ids of the messages and calls that followed, by which OpenAI
// would miss their reasoning. A compaction item is encrypted too, but it is the history itself.
func dropReasoningItems(input node) (edits []edit) {
	for item := range input.elements() {
		switch item.get("type").word() {
		case "reasoning":
			if isSigned(item.get("encrypted_content")) {
				edits = append(edits, item.removed())
			}
		case "", "message", "function_call", "custom_tool_call":
			id := item.get("id")
			if edits != nil && id.given() && (item.get("role").given() || item.get("call_id").given()) {
				edits = append(edits, id.removed())
			}
		}
	}
	return edits
}

package wire

import "strings"

func chatTurn(message node) (turn, bool) {
	// The older form of a call has no id, so it is given one.
	const function = "function_call"
	t := turn{role: message.get("role").word()}
	switch t.role {
	case "assistant":
		for call := range message.get("tool_calls").elements() {
			t.calls = append(t.calls, call.get("id").word())
		}
		if message.get(function).filled() {
			t.calls = append(t.calls, function)
		}
	case "tool":
		t.results = []string{message.get("tool_call_id").word()}
	case "function":
		t.results = []string{function}
	}
	return t, t.role != ""
}

// dropChatReasoning takes what chatSigned marks: all of it, or only what Claude wrote.
func dropChatReasoning(messages node, all bool) (edits []edit) {
	for message := range messages.elements() {
		for key, value := range message.members() {
			switch key := string(key); {
			case key == "thinking_blocks" && holdsSigned(value, true), key == "reasoning_details" && holdsSigned(value, all):
				edits = append(edits, value.removed())
			case key == "extra_content" && all:
				edits = waiveThoughtSignature(edits, value)
			case key == "tool_calls" && all:
				for call := range value.elements() {
					edits = waiveThoughtSignature(edits, call.get("extra_content"))
				}
			}
		}
	}
	return edits
}

// holdsSigned looks for signed reasoning among details, of any model or only of Claude.
// OpenRouter names the format of a detail, and takes Claude's where none is named.
func holdsSigned(details node, anyModel bool) bool {
	for detail := range details.elements() {
		format := detail.get("format").word()
		if (anyModel || format == "" || strings.HasPrefix(format, "anthropic")) && (isSigned(detail.get("signature")) || isSigned(detail.get("data"))) {
			return true
		}
	}
	return false
}

// waiveThoughtSignature leaves a placeholder, since Gemini refuses a tool call that has no signature at all.
func waiveThoughtSignature(edits []edit, extraContent node) []edit {
	if signature := extraContent.get("google", "thought_signature"); isSigned(signature) {
		return append(edits, signature.replaced(waivedSignature))
	}
	return edits
}

// waivedSignature is what Gemini takes in place of a signature that cannot be given.
const waivedSignature = `"skip_thought_signature_validator"`

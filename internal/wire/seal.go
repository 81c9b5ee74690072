package wire

import "bytes"

// SealPrefix begins what a translated answer has in place of a signature on its reasoning.
// A seal is the proxy's own, so it binds the conversation to no target.
const SealPrefix = "llmf1."

func isSeal(value []byte) bool { return bytes.HasPrefix(value, []byte(`"`+SealPrefix)) }

// Unsealed removes the reasoning that translated answers put into the history, which a
// target of the caller's own API would refuse. A request without any is returned as it is.
func (r *Request) Unsealed() *Request {
	if !r.sealed || r.body == nil {
		return r
	}
	edited := r.draft()
	edited.sealed = false
	for element := range r.prompt().elements() {
		edited.edits = append(edited.edits, dropSealed(element)...)
	}
	edited.estimate()
	return edited
}

// dropSealed takes a Responses item, a chat message or one of Messages.
func dropSealed(element node) (edits []edit) {
	var reasoning []edit
	for key, value := range element.members() {
		switch string(key) {
		case "encrypted_content":
			if isSeal(value.raw()) {
				return []edit{element.removed()}
			}
		case "reasoning_content":
			reasoning = append(reasoning, value.removed())
		case "reasoning_details":
			if sealed, _ := sealedAmong(value); sealed != nil {
				edits = append(edits, value.removed())
			}
		case "content":
			if sealed, others := sealedAmong(value); sealed != nil && others {
				return sealed
			} else if sealed != nil {
				return []edit{element.removed()}
			}
		}
	}
	if edits == nil {
		return nil
	}
	return append(edits, reasoning...)
}

// sealedAmong removes the elements of a list whose signature is a seal.
func sealedAmong(list node) (edits []edit, others bool) {
	for element := range list.elements() {
		if isSeal(element.get("signature").raw()) {
			edits = append(edits, element.removed())
		} else {
			others = true
		}
	}
	return edits, others
}

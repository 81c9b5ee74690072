package wire

import (
	"bytes"

	"github.com/tidwall/gjson"
)

// turn is what trimming needs to know of one message or item.
type turn struct {
	role string
	// calls and results hold the ids of the tool calls that it makes and answers.
	calls, results []string
	// leadsOn says that it is not valid without the item that follows.
	leadsOn bool
}

func (t *turn) instructs() bool { return t.role == "system" || t.role == "developer" }

// entry is one element of a conversation.
type entry struct {
	span
	media media
	// instructs marks text that always stays. opens marks the start of an exchange.
	instructs, opens bool
	// answersElsewhere marks the result of a call that is not in the body, and may be in the provider's store.
	answersElsewhere bool
	// reach is the index of the last entry that must share this one's fate.
	reach int
}

// Trim drops whole exchanges, oldest first, until the estimate of PromptTokens is
// within maxPrompt or only instructions and the current turn are left. It returns
// the body itself and false if it drops nothing.
func (a *API) Trim(body []byte, maxPrompt int) (trimmed []byte, applied bool) {
	if a.readTurn == nil || maxPrompt <= 0 {
		return body, false
	}
	data := bytes.TrimPrefix(body, byteOrderMark)
	var prompts []span
	s := scanner{data: data, onMember: func(key []byte, value member) {
		if len(key) <= longestKey && foldKey(unquote(key)) == a.promptField {
			prompts = append(prompts, value.span)
		}
	}}
	// Of two conversations, nobody can say which the target reads.
	if !s.document() || len(prompts) != 1 || data[prompts[0].start] != '[' {
		return body, false
	}
	size, left := len(data), s.media
	if left.tokens(size) <= maxPrompt {
		return body, false
	}

	entries := a.readEntries(data, prompts[0].start)
	var edits []edit
	start, stays := 0, false
	for end := range entries {
		if entries[end].opens {
			for i := start; i < end && !stays; i++ {
				e := entries[i]
				if e.instructs {
					continue
				}
				// An entry goes with the comma before it, or after it if nothing is left before.
				if i == len(edits) {
					size -= entries[i+1].start - e.start
				} else {
					size -= e.end - entries[i-1].end
				}
				left = media{left.count - e.media.count, left.bytes - e.media.bytes}
				edits = append(edits, edit{span: e.span})
			}
			if left.tokens(size) <= maxPrompt {
				break
			}
			start, stays = end, false
		}
		stays = stays || entries[end].answersElsewhere
	}
	if edits == nil {
		return body, false
	}
	return applyEdits(data, edits), true
}

// readEntries reads the valid array at an offset. It returns nothing for an array that is no conversation.
func (a *API) readEntries(data []byte, at int) []entry {
	var (
		entries  []entry
		callers  = map[string]int{}
		lastRole string
	)
	s := scanner{data: data}
	for data[at] != ']' {
		start := s.skipSpace(at + 1)
		if data[start] != '{' {
			return nil
		}
		s.media = media{}
		end := s.value(start, 0)
		t, ok := a.readTurn(gjson.ParseBytes(data[start:end]))
		if !ok {
			return nil
		}
		index := len(entries)
		// Users' messages in a row are one turn.
		opens := t.role == "user" && lastRole != "user" && t.results == nil
		entries = append(entries, entry{span: span{start, end}, media: s.media, instructs: t.instructs(), opens: opens, reach: index})
		if t.leadsOn {
			entries[index].reach++
		}
		for _, id := range t.calls {
			callers[id] = index
		}
		for _, id := range t.results {
			if caller, known := callers[id]; known {
				entries[caller].reach = max(entries[caller].reach, index)
			} else {
				entries[index].answersElsewhere = true
			}
		}
		if !t.instructs() {
			lastRole = t.role
		}
		at = s.skipSpace(end)
	}
	// A user who speaks between a call and its result opens nothing.
	reach := -1
	for i := range entries {
		entries[i].opens = entries[i].opens && i > reach
		reach = max(reach, entries[i].reach)
	}
	return entries
}

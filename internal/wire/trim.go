package wire

import "slices"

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

// maxEntries bounds what trimming remembers. A longer conversation is left as it is.
const maxEntries = 100_000

// Trimmed drops whole exchanges, oldest first, until PromptTokens is within
// maxPrompt or only instructions and the current turn are left. Thinking that is
// signed over what came before it goes too. The result is r and false if nothing is dropped.
func (r *Request) Trimmed(maxPrompt int) (trimmed *Request, changed bool) {
	if r.API.readTurn == nil || maxPrompt <= 0 || r.PromptTokens <= maxPrompt {
		return r, false
	}
	entries := r.API.readEntries(r.prompt())
	var thinking []edit
	if r.API.dropThinking != nil && entries != nil {
		thinking = r.API.dropThinking(r.prompt())
	}
	size, left := len(r.body), r.media
	for _, e := range thinking {
		size, left = size-(e.end-e.start), left.less(e.media)
	}
	var drops []edit
	start, stays, counted := 0, false, thinking
	for end := range entries {
		if entries[end].opens {
			for i := start; i < end && !stays; i++ {
				e := entries[i]
				if e.instructs {
					continue
				}
				// An entry goes with the comma before it, or after it if nothing is left before.
				if i == len(drops) {
					size -= entries[i+1].start - e.start
				} else {
					size -= e.end - entries[i-1].end
				}
				// Its thinking has been counted off already.
				for ; len(counted) > 0 && counted[0].start < e.end; counted = counted[1:] {
					if inner := counted[0]; inner.start >= e.start {
						size, e.media = size+inner.end-inner.start, e.media.less(inner.media)
					}
				}
				left = left.less(e.media)
				drops = append(drops, edit{span: e.span, media: entries[i].media})
			}
			if drops != nil && left.tokens(size) <= maxPrompt {
				break
			}
			start, stays = end, false
		}
		stays = stays || entries[end].answersElsewhere
	}
	if drops == nil {
		return r, false
	}
	trimmed = r.draft()
	trimmed.edits = slices.Concat(trimmed.edits, drops, thinking)
	trimmed.estimate()
	return trimmed, true
}

// readEntries returns nothing for a prompt that is no conversation.
func (a *API) readEntries(prompt node) []entry {
	var (
		entries  []entry
		callers  = map[string]int{}
		lastRole string
	)
	for element := range prompt.elements() {
		t, ok := a.readTurn(element)
		if !ok || len(entries)+len(callers) >= maxEntries {
			return nil
		}
		index := len(entries)
		// Users' messages in a row are one turn.
		opens := t.role == "user" && lastRole != "user" && t.results == nil
		entries = append(entries, entry{span: element.span, media: element.media, instructs: t.instructs(), opens: opens, reach: index})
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
	}
	// A user who speaks between a call and its result opens nothing.
	reach := -1
	for i := range entries {
		entries[i].opens = entries[i].opens && i > reach
		reach = max(reach, entries[i].reach)
	}
	return entries
}

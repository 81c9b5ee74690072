package wire

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
)

// StateKind says what sort of thing a provider keeps or has signed.
type StateKind string

// The kinds of state.
const (
	StateResponse     StateKind = "response"
	StateConversation StateKind = "conversation"
	// StateSigned is reasoning that only its issuer can verify or decrypt.
	StateSigned StateKind = "signed"
	// StateOther is a file, vector store, container, stored prompt or stored item.
	StateOther StateKind = "other"
)

// State is something that only the provider which issued it can use.
type State struct {
	Kind StateKind
	// Key is the id. For StateSigned, and for an overlong id, it is a hash.
	Key string
}

const (
	// A request reports this many of each kind, and an answer or event mostIssued: the latest.
	mostNamed, mostIssued = 4, 32
	longestStateKey       = 128
)

func newState(kind StateKind, text string) State {
	if kind == StateSigned || len(text) > longestStateKey {
		sum := sha256.Sum256([]byte(text))
		return hashedState(kind, sum[:])
	}
	return State{kind, text}
}

func hashedState(kind StateKind, sum []byte) State { return State{kind, hex.EncodeToString(sum[:16])} }

var stateKinds = [...]StateKind{
	markResponse: StateResponse, markConversation: StateConversation, markSigned: StateSigned, markOther: StateOther,
}

// stateFinder takes marked values from a scanner. It decodes only those that it keeps to the end.
type stateFinder struct {
	data  []byte
	limit int
	found [len(stateKinds)][]span
	item  itemMembers
}

// itemMembers is what has been seen of the current Responses item.
type itemMembers struct {
	id, kind span
	hasBody  bool
}

func (f *stateFinder) take(m mark, at span, _ int) {
	switch m {
	case markItemID:
		f.item.id = at
	case markItemType:
		f.item.kind = at
	case markItemBody:
		f.item.hasBody = f.item.hasBody || holdsSomething(f.data[at.start:at.end])
	case markItem:
		if f.item.id.end > 0 && !f.item.hasBody && isStoredItem(unquote(f.data[f.item.kind.start:f.item.kind.end])) {
			f.keep(markOther, f.item.id)
		}
		f.item = itemMembers{}
	case markSigned:
		f.item.hasBody = isPlaceholder(f.data[at.start:at.end]) || f.keep(m, at) || f.item.hasBody
	default:
		f.keep(m, at)
	}
}

func (f *stateFinder) keep(m mark, at span) bool {
	if f.data[at.start] != '"' || at.end-at.start == len(`""`) {
		return false
	}
	if len(f.found[m]) == f.limit {
		oldest := 0
		if m == markResponse || m == markConversation {
			// These have owners, and of a repeated key some targets read the first.
			oldest = 1
		}
		f.found[m] = slices.Delete(f.found[m], oldest, oldest+1)
	}
	f.found[m] = append(f.found[m], at)
	return true
}

// states lists each kind in the order of the document. It shares no memory with it.
func (f *stateFinder) states() []State {
	var states []State
	for m, spans := range f.found {
		for _, at := range spans {
			if state := newState(stateKinds[m], unquote(f.data[at.start:at.end])); !slices.Contains(states, state) {
				states = append(states, state)
			}
		}
	}
	return states
}

// findState returns the state at the places of a document, or none if that is not valid.
func findState(root *place, data []byte) []State {
	finder := stateFinder{data: data, limit: mostIssued}
	s := scanner{data: data, place: root, onMark: finder.take}
	if !s.document() {
		return nil
	}
	return finder.states()
}

// Issued returns the state that a whole answer issues.
func (a *API) Issued(answer []byte) []State {
	if a.issued == nil {
		return nil
	}
	return a.issued(bytes.TrimPrefix(answer, byteOrderMark))
}

// TakeIssued returns the state that the events since the last call issued.
func (s *Stream) TakeIssued() []State {
	if s.untaken == 0 {
		return nil
	}
	fresh := slices.Clone(s.issued[len(s.issued)-s.untaken:])
	s.untaken = 0
	return fresh
}

// issue notes state once, though a stream's last event repeats all that came before.
func (s *Stream) issue(states ...State) {
	const remembered = 4 * mostIssued
	for _, state := range states {
		s.eventful = true
		if slices.Contains(s.issued, state) {
			continue
		}
		if len(s.issued) == remembered {
			// The first stays, as it is the response's own id.
			s.issued = slices.Delete(s.issued, 1, 2)
		}
		s.issued = append(s.issued, state)
		s.untaken = min(s.untaken+1, len(s.issued))
	}
}

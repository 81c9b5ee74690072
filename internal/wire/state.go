package wire

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"
)

// StateKind says what sort of thing a provider keeps or has signed.
type StateKind string

// The kinds of state.
const (
	StateResponse     StateKind = "response"
	StateConversation StateKind = "conversation"
	// StateMessage is an answer of the Messages API, from which a thread can go on.
	StateMessage StateKind = "message"
	// StateSigned is reasoning that only its issuer can verify or decrypt.
	StateSigned StateKind = "signed"
	// StateOther is any other id: of a file, vector store, container, stored prompt, stored item and so on.
	StateOther StateKind = "other"
)

// State is something that only the provider which issued it can use.
type State struct {
	Kind StateKind
	// Key is the id. For StateSigned, and for an overlong id, it is a hash.
	Key string
}

const (
	// mostIDs bounds the different ids in one document. Each has an owner, so a request with more is refused.
	mostIDs = 10_000
	// Signed reasoning only shows where to go, for which the latest of a request, or of an answer or event, will do.
	mostSignedNamed, mostSignedIssued = 4, 32
	longestStateKey                   = 128
)

func newState(kind StateKind, text string) State {
	if kind == StateSigned || len(text) > longestStateKey {
		sum := sha256.Sum256([]byte(text))
		return hashedState(kind, sum[:])
	}
	return State{kind, text}
}

func hashedState(kind StateKind, sum []byte) State { return State{kind, hex.EncodeToString(sum[:16])} }

// stateFinder takes marked values from a scanner.
type stateFinder struct {
	data       []byte
	mostSigned int
	// everyItem takes the ids of items that bring their content too.
	everyItem bool

	named, compared idSet
	// signed is decoded only at the end, since most of it is dropped.
	signed   []span
	threaded bool
	sealed   bool
	item     itemMembers
}

// idSet keeps up to mostIDs, in order. It shares no memory with the document.
type idSet struct {
	list       []State
	seen       map[State]bool
	overflowed bool
}

func (s *idSet) add(kind StateKind, id string) {
	if id != "" {
		s.put(newState(kind, id))
	}
}

func (s *idSet) put(state State) {
	switch {
	case s.seen[state]:
	case len(s.list) == mostIDs:
		s.overflowed = true
	case s.seen == nil:
		s.list, s.seen = []State{state}, map[State]bool{state: true}
	default:
		s.list, s.seen[state] = append(s.list, state), true
	}
}

// itemMembers is what has been seen of the current Responses item. A key may
// be repeated, and targets differ in which they read, so every value counts.
type itemMembers struct {
	ids                                      []span
	hasType, hasBody, isReference, mayBeBare bool
}

// namesStoredItem reports whether the provider must look the item up.
func (i *itemMembers) namesStoredItem() bool {
	return i.isReference || !i.hasBody && (i.mayBeBare || !i.hasType)
}

func (f *stateFinder) take(m mark, at span, _ int) {
	value := f.data[at.start:at.end]
	switch m {
	case markResponse:
		f.named.add(StateResponse, unquote(value))
	case markConversation:
		f.named.add(StateConversation, unquote(value))
	case markMessage:
		f.named.add(StateMessage, unquote(value))
	case markOther:
		f.named.add(StateOther, unquote(value))
	case markSkill:
		// The provider's own skills, such as xlsx, are everybody's.
		if id := unquote(value); strings.HasPrefix(id, "skill_") {
			f.named.add(StateOther, id)
		}
	case markComparedResponse:
		f.compared.add(StateResponse, unquote(value))
	case markComparedMessage:
		f.compared.add(StateMessage, unquote(value))
	case markThreaded:
		f.threaded = f.threaded || value[0] == '{'
	case markSigned:
		f.takeSigned(at)
	default:
		f.takeOfItem(m, at)
	}
}

func (f *stateFinder) takeSigned(at span) {
	value := f.data[at.start:at.end]
	if value[0] != '"' || !holdsSomething(value) {
		return
	}
	f.item.hasBody, f.sealed = true, f.sealed || isSeal(value)
	if isPlaceholder(value) {
		return
	}
	if len(f.signed) == f.mostSigned {
		f.signed = slices.Delete(f.signed, 0, 1)
	}
	f.signed = append(f.signed, at)
}

func (f *stateFinder) takeOfItem(m mark, at span) {
	item, value := &f.item, f.data[at.start:at.end]
	switch m {
	case markItemID:
		if len(item.ids) == mostIDs {
			f.named.overflowed = true
			return
		}
		item.ids = append(item.ids, at)
	case markItemType:
		kind := unquote(value)
		item.hasType = true
		item.isReference = item.isReference || kind == "item_reference"
		item.mayBeBare = item.mayBeBare || isStoredItem(kind)
	case markItemBody:
		item.hasBody = item.hasBody || holdsSomething(value)
	case markItem:
		if f.everyItem || item.namesStoredItem() {
			for _, id := range item.ids {
				f.named.add(StateOther, unquote(f.data[id.start:id.end]))
			}
		}
		*item = itemMembers{ids: item.ids[:0]}
	}
}

var kindOrder = []StateKind{StateResponse, StateConversation, StateMessage, StateSigned, StateOther}

// states lists each kind in the order of the document.
func (f *stateFinder) states() []State {
	states := f.named.list
	for _, at := range f.signed {
		if state := newState(StateSigned, unquote(f.data[at.start:at.end])); !slices.Contains(states, state) {
			states = append(states, state)
		}
	}
	slices.SortStableFunc(states, func(a, b State) int { return slices.Index(kindOrder, a.Kind) - slices.Index(kindOrder, b.Kind) })
	return states
}

// problem refuses a request whose ids could not all be kept.
func (f *stateFinder) problem() *Problem {
	if !f.named.overflowed && !f.compared.overflowed {
		return nil
	}
	return badRequest("too_many_ids", "The body names more than %d stored items, files or other ids.", mostIDs)
}

// findState returns the state at the places of a document, or none if that is not valid.
func findState(root *place, data []byte) []State {
	return (&stateFinder{data: data, mostSigned: mostSignedIssued}).scan(root)
}

func (f *stateFinder) scan(root *place) []State {
	s := scanner{data: f.data, place: root, onMark: f.take}
	if !s.document() {
		return nil
	}
	return f.states()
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
	fresh := s.issued.list[s.taken:]
	s.taken = len(s.issued.list)
	return slices.Clip(fresh)
}

// issue notes state once, though a stream's last event repeats all that came before.
func (s *Stream) issue(states ...State) {
	for _, state := range states {
		s.eventful = true
		s.issued.put(state)
	}
}

// Kept leaves out of an answer's state what no later request can name.
func (r *Request) Kept(issued []State) []State {
	if r.threaded {
		return issued
	}
	return slices.DeleteFunc(slices.Clone(issued), func(state State) bool { return state.Kind == StateMessage })
}

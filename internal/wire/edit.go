package wire

import (
	"bytes"
	"slices"
)

const jsonSpace = " \t\r\n"

// edit replaces part of a body. Without text it removes a whole member or element, and its comma.
type edit struct {
	span
	text string
}

// applyEdits returns a copy of valid JSON with edits that do not overlap.
func applyEdits(body []byte, edits []edit) []byte {
	slices.SortFunc(edits, func(a, b edit) int { return a.start - b.start })
	s := scanner{data: body}
	edited, done := make([]byte, 0, len(body)+64), 0
	for _, e := range edits {
		edited, done = append(append(edited, body[done:e.start]...), e.text...), e.end
		if e.text != "" {
			continue
		}
		if before, follows := bytes.CutSuffix(bytes.TrimRight(edited, jsonSpace), []byte{','}); follows {
			edited = bytes.TrimRight(before, jsonSpace)
		} else if next := s.skipSpace(done); body[next] == ',' {
			done = s.skipSpace(next + 1)
		}
	}
	return append(edited, body[done:]...)
}

// eachMember visits the members of the object at an offset of a body. It gives
// each key decoded, and reports whether the object is valid.
func eachMember(body []byte, at int, visit func(key string, value member)) bool {
	s := scanner{data: body, onMember: func(key []byte, value member) {
		if len(key) <= longestKey {
			visit(unquote(key), value)
		}
	}}
	at = s.skipSpace(at)
	return s.at(at) == '{' && s.value(at, 0) != failed
}

// Unstreamed returns the body with streaming off. It has no stream_options,
// which targets refuse without a stream.
func (r *Request) Unstreamed() []byte {
	var edits []edit
	eachMember(r.body, 0, func(key string, value member) {
		switch key = foldKey(key); {
		case key == "stream" && r.body[value.start] == 't':
			edits = append(edits, edit{value.span, "false"})
		case key == "stream_options":
			edits = append(edits, edit{span: value.withKey()})
		}
	})
	if edits == nil {
		return r.body
	}
	return applyEdits(r.body, edits)
}

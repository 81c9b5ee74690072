package wire

import (
	"bytes"
	"cmp"
	"slices"
)

const jsonSpace = " \t\r\n"

// edit replaces part of a body. Without text it removes a whole member or element, and its comma.
// An edit that lies within another has no effect.
type edit struct {
	span
	text string
	// media is what the part held.
	media media
}

func (n node) removed() edit { return edit{span: span{n.keyStart, n.end}, media: n.media} }

func (n node) replaced(text string) edit { return edit{span: n.span, text: text} }

func inserted(at int, text string) edit { return edit{span: span{at, at}, text: text} }

// draft returns a copy to be edited, which shares the body and nothing that can change.
func (r *Request) draft() *Request {
	d := *r
	d.fields, d.edits = slices.Clone(r.fields), slices.Clip(r.edits)
	return &d
}

// set gives a top-level field a value, which is JSON, and adds the field if it is absent.
func (r *Request) set(key, value string) {
	if f := r.field(key); f != nil {
		f.override = value
	} else {
		r.fields = append(r.fields, field{key: key, name: key, override: value})
	}
}

func (r *Request) unset(key string) {
	if f := r.field(key); f != nil {
		f.gone = true
	}
}

// allEdits adds the changes of top-level fields to the edits, in the order of the body.
func (r *Request) allEdits() []edit {
	edits := slices.Clone(r.edits)
	for _, f := range r.fields {
		added := f.end == 0
		switch {
		case f.gone && added:
		case f.gone:
			edits = append(edits, edit{span: span{f.keyStart, f.end}})
		case added:
			edits = append(edits, inserted(r.end, ","+quote(f.name)+":"+f.override))
		case f.renamed:
			edits = append(edits, edit{span: span{f.keyStart, f.end}, text: quote(f.name) + ":" + f.override})
		case f.override != "":
			edits = append(edits, edit{span: f.span, text: f.override})
		}
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Or(a.start-b.start, b.end-a.end) })
	return edits
}

// pieces returns the edited body, in which all that stays is a slice of the original, and the media left in it.
func (r *Request) pieces() (pieces [][]byte, left media) {
	edits := r.allEdits()
	pieces, left = make([][]byte, 0, min(2*len(edits), 16)+1), r.media
	done := 0
	for _, e := range edits {
		if e.start < done {
			continue
		}
		if e.text == "" {
			e.span = withComma(r.body, e.span, done)
		}
		if e.start > done {
			pieces = append(pieces, r.body[done:e.start])
		}
		if e.text != "" {
			pieces = append(pieces, []byte(e.text))
		}
		done, left = e.end, left.less(e.media)
	}
	return append(pieces, r.body[done:]), left
}

// withComma widens a member or element by the comma before it or, if none is left there, by the one after.
func withComma(body []byte, at span, done int) span {
	if before, found := bytes.CutSuffix(bytes.TrimRight(body[done:at.start], jsonSpace), []byte{','}); found {
		return span{done + len(bytes.TrimRight(before, jsonSpace)), at.end}
	}
	s := scanner{data: body}
	if s.at(s.skipSpace(at.end)) == ',' {
		at.end = s.following(at.end)
	}
	return at
}

// estimate brings PromptTokens up to date with the edits.
func (r *Request) estimate() {
	pieces, left := r.pieces()
	size := 0
	for _, piece := range pieces {
		size += len(piece)
	}
	r.PromptTokens = left.tokens(size)
}

// Body returns the caller's bytes, less a byte order mark. For an edited request it makes a copy.
func (r *Request) Body() []byte {
	pieces, _ := r.pieces()
	if len(pieces) == 1 {
		return pieces[0]
	}
	return bytes.Join(pieces, nil)
}

// WithoutBody returns a copy that holds no reference to the body, so that the prompt can be freed.
func (r *Request) WithoutBody() *Request {
	light := *r
	light.body, light.fields, light.edits = nil, nil, nil
	return &light
}

// WithModel returns the body to send, in pieces that name the given model. The
// prompt is not copied. There are no pieces for a request without a body.
func (r *Request) WithModel(name string) [][]byte {
	if r.body == nil {
		return nil
	}
	if name != r.Model {
		r = r.draft()
		r.set("model", quote(name))
	}
	pieces, _ := r.pieces()
	return pieces
}

// Unstreamed returns a copy of the body with streaming off. It has no
// stream_options, which targets refuse without a stream.
func (r *Request) Unstreamed() []byte {
	d := r.draft()
	if d.value("stream").isTrue() {
		d.set("stream", "false")
	}
	d.unset("stream_options")
	pieces, _ := d.pieces()
	return bytes.Join(pieces, nil)
}

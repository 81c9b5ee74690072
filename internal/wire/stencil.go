package wire

import "bytes"

// longestStencil bounds what a stream remembers. Longer deltas are rare, and are parsed in full.
const longestStencil = 2 << 10

// stencil is the latest plain delta, with holes where the API lets deltas vary.
// Data that fits it is valid JSON and means the same, so it need not be parsed.
type stencil struct {
	// data stops short of the closing brace, before which Anthropic pads. It is empty while there is no stencil.
	data  []byte
	holes []hole
	// text is where the data that last fitted has its text, if it has just one.
	text span
}

type hole struct {
	span
	depth int
	// text demands a string that is not empty. Otherwise any value fits.
	text bool
	// varies is false while the value has been the same in every delta, as an id is. It is then compared, not scanned.
	varies bool
}

// scan reports whether data is a valid object, and notes its holes. The stencil fits nothing until keep.
func (st *stencil) scan(data []byte, varying *place) bool {
	st.data, st.holes = st.data[:0], st.holes[:0]
	s := scanner{data: data, place: varying, onMark: func(m mark, at span, depth int) {
		isText := data[at.start] == '"' && at.end-at.start > len(`""`)
		if at.end <= longestStencil && (m == markIgnored || isText) {
			st.holes = append(st.holes, hole{span: at, depth: depth, text: m == markText, varies: m == markText})
		}
	}}
	return data[0] == '{' && s.document()
}

// keep makes a stencil of the data last scanned.
func (st *stencil) keep(data []byte) {
	if len(data) <= longestStencil {
		st.data = append(st.data, bytes.TrimRight(data[:len(data)-1], jsonSpace)...)
	}
}

func (st *stencil) fits(data []byte) bool {
	return len(st.data) > 0 && (st.fitsThrough(data, false) || st.fitsThrough(data, true))
}

// fitsThrough lets data differ in the holes known to vary, or else in all, and then notes which do.
func (st *stencil) fitsThrough(data []byte, all bool) bool {
	s := scanner{data: data}
	i, from, texts := 0, 0, 0
	for at := range st.holes {
		h := &st.holes[at]
		if !h.varies && !all {
			continue
		}
		if !bytes.HasPrefix(data[i:], st.data[from:h.start]) {
			return false
		}
		start := i + h.start - from
		i = s.value(start, h.depth)
		if i == failed || h.text && (data[start] != '"' || i-start == len(`""`)) {
			return false
		}
		if h.text {
			st.text, texts = span{start, i}, texts+1
		}
		h.varies, from = h.varies || !bytes.Equal(data[start:i], st.data[h.start:h.end]), h.end
	}
	if !bytes.HasPrefix(data[i:], st.data[from:]) {
		return false
	}
	if texts != 1 {
		st.text = span{}
	}
	i = s.skipSpace(i + len(st.data) - from)
	return i == len(data)-1 && data[i] == '}'
}

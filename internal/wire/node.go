package wire

import (
	"iter"
	"strconv"
	"strings"
)

// node is a value in a valid document, read where it lies: nothing is copied
// but what is asked for. The zero node stands for a value that is absent.
type node struct {
	document []byte
	span
	// keyStart is where a member's key begins. For an element it is start.
	keyStart int
	media    media
}

func (n node) raw() []byte { return n.document[n.start:n.end] }

func (n node) opensWith(c byte) bool { return n.end > n.start && n.document[n.start] == c }

func (n node) isString() bool { return n.opensWith('"') }

func (n node) isArray() bool { return n.opensWith('[') }

func (n node) isObject() bool { return n.opensWith('{') }

func (n node) isTrue() bool { return n.opensWith('t') }

// given reports a value that is there, and not null.
func (n node) given() bool { return n.end > n.start && !n.opensWith('n') }

// filled reports a value other than null, "", [] and {}.
func (n node) filled() bool { return n.given() && holdsSomething(n.raw()) }

// word decodes a string as short as a name or an id, and is empty for any other value.
func (n node) word() string {
	const longest = 2 << 10
	if n.end-n.start > longest {
		return ""
	}
	return unquote(n.raw())
}

// count reads a number as the most lenient target does: from a float or a string too.
func (n node) count() (count int, ok bool) { return readCount(n.raw()) }

func readCount(value []byte) (count int, ok bool) {
	const most, longest = 1<<31 - 1, 64
	if len(value) == 0 || len(value) > longest {
		return 0, false
	}
	text := string(value)
	if value[0] == '"' {
		text = strings.TrimSpace(unquote(value))
	}
	number, err := strconv.ParseFloat(text, 64)
	if err != nil || !(number >= 0) {
		return 0, false
	}
	return int(min(number, most)), true
}

// members yields an object's members by their folded keys.
func (n node) members() iter.Seq2[[]byte, node] {
	return func(yield func([]byte, node) bool) {
		if !n.isObject() {
			return
		}
		s := scanner{data: n.document}
		for at := s.skipSpace(n.start + 1); s.at(at) == '"'; {
			keyEnd := s.text(at)
			value := s.node(s.skipSpace(s.skipSpace(keyEnd) + 1))
			value.keyStart = at
			if !yield(foldKey(s.data[at:keyEnd]), value) {
				return
			}
			at = s.following(value.end)
		}
	}
}

// get follows keys down from an object. Of a repeated key it takes the first.
func (n node) get(keys ...string) node {
	if len(keys) == 0 {
		return n
	}
	for key, value := range n.members() {
		if string(key) == keys[0] {
			return value.get(keys[1:]...)
		}
	}
	return node{}
}

func (n node) elements() iter.Seq[node] {
	return func(yield func(node) bool) {
		if !n.isArray() {
			return
		}
		s := scanner{data: n.document}
		for at := s.skipSpace(n.start + 1); s.at(at) != ']'; {
			element := s.node(at)
			if !yield(element) {
				return
			}
			at = s.following(element.end)
		}
	}
}

func (n node) last() (last node) {
	for element := range n.elements() {
		last = element
	}
	return last
}

func (s *scanner) node(at int) node {
	s.media = media{}
	end := s.value(at, 0)
	return node{document: s.data, span: span{at, end}, keyStart: at, media: s.media}
}

// following returns where the next member or element begins, or else the closing bracket.
func (s *scanner) following(end int) int {
	at := s.skipSpace(end)
	if s.at(at) == ',' {
		return s.skipSpace(at + 1)
	}
	return at
}

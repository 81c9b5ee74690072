package translate

import (
	"bytes"
	"iter"
	"math"
	"strconv"
)

// mostValues bounds the index of a document, which is larger than the JSON of small values.
const mostValues = 1 << 19

// document indexes valid JSON in one pass. It decodes nothing, so a prompt's strings
// are copied as they came. It remembers what has been read, and so knows what has not.
type document struct {
	data  []byte
	nodes []node
}

// node is one value. Those inside it follow it, up to next.
type node struct {
	keyStart, keyEnd int32
	start, end       int32
	parent, next     int32
	marks            mark
}

type mark uint8

const (
	// opened is an object whose members must each be read, or be a hint.
	opened mark = 1 << iota
	read
	// omitted is a value that counts as not sent.
	omitted
)

// index fails on a document with too many values, and on some that are not valid.
func (d *document) index(data []byte) bool {
	d.data, d.nodes = data, d.nodes[:0]
	if len(data) > math.MaxInt32 {
		return false
	}
	parent, next := int32(-1), node{}
	for i := 0; i < len(data); {
		end := i + 1
		switch data[i] {
		case ' ', '\t', '\r', '\n', ',', ':':
			i = end
			continue
		case '}', ']':
			if parent < 0 {
				return false
			}
			closed := &d.nodes[parent]
			closed.end, closed.next, parent, i = int32(end), int32(len(d.nodes)), closed.parent, end
			continue
		case '"':
			end = stringEnd(data, i)
			if end < 0 {
				return false
			}
			if next.keyEnd == 0 && parent >= 0 && data[d.nodes[parent].start] == '{' {
				next.keyStart, next.keyEnd, i = int32(i+1), int32(end-1), end
				continue
			}
		case '{', '[':
		default:
			for end < len(data) && data[end] > ' ' && data[end] != ',' && data[end] != '}' && data[end] != ']' {
				end++
			}
		}
		if len(d.nodes) == mostValues {
			return false
		}
		next.start, next.end, next.parent, next.next = int32(i), int32(end), parent, int32(len(d.nodes)+1)
		if data[i] == '{' || data[i] == '[' {
			parent = int32(len(d.nodes))
		}
		d.nodes, next, i = append(d.nodes, next), node{}, end
	}
	return parent < 0 && len(d.nodes) > 0
}

// stringEnd returns the offset after the string at start, or -1.
func stringEnd(data []byte, start int) int {
	// Most strings are keys and words, which end sooner than a search would.
	const short = 24
	i := start + 1
	for limit := min(i+short, len(data)); i < limit && data[i] != '\\'; i++ {
		if data[i] == '"' {
			return i + 1
		}
	}
	for ; ; i++ {
		found := bytes.IndexByte(data[i:], '"')
		if found < 0 {
			return -1
		}
		i += found
		slashes := 0
		for data[i-1-slashes] == '\\' {
			slashes++
		}
		if slashes%2 == 0 {
			return i + 1
		}
	}
}

func (d *document) root() value { return value{d, 0} }

// value is a place in a document. The zero value is absent, and so is all that is asked of it.
type value struct {
	doc *document
	at  int32
}

func (v value) present() bool { return v.doc != nil }

func (v value) node() *node { return &v.doc.nodes[v.at] }

func (v value) raw() []byte {
	if !v.present() {
		return nil
	}
	n := v.node()
	return v.doc.data[n.start:n.end]
}

func (v value) key() []byte {
	n := v.node()
	return v.doc.data[n.keyStart:n.keyEnd]
}

// first is the byte that tells a value's type, or 0.
func (v value) first() byte {
	if !v.present() {
		return 0
	}
	return v.doc.data[v.node().start]
}

func (v value) isString() bool { return v.first() == '"' }
func (v value) isObject() bool { return v.first() == '{' }
func (v value) isArray() bool  { return v.first() == '[' }
func (v value) isTrue() bool   { return v.first() == 't' }
func (v value) isFalse() bool  { return v.first() == 'f' }
func (v value) isNumber() bool { return v.first() == '-' || v.first()-'0' <= 9 }

// text is empty for a value that is no string.
func (v value) text() text {
	if !v.isString() {
		return nil
	}
	raw := v.raw()
	return raw[1 : len(raw)-1]
}

func (v value) is(word string) bool { return v.isString() && string(v.text()) == word }

// float is 0 for a value that is no number.
func (v value) float() float64 {
	if !v.isNumber() {
		return 0
	}
	number, _ := strconv.ParseFloat(string(v.raw()), 64) // out of range, it is infinite
	return number
}

func (v value) count() int { return int(min(max(v.float(), 0), math.MaxInt32)) }

// children visits members or elements. Null counts as absent, as it does for the APIs.
func (v value) children() iter.Seq[value] {
	return func(yield func(value) bool) {
		if !v.present() {
			return
		}
		for at, end := v.at+1, v.node().next; at < end; at = v.doc.nodes[at].next {
			child := value{v.doc, at}
			if child.node().marks&omitted == 0 && child.first() != 'n' && !yield(child) {
				return
			}
		}
	}
}

func (v value) isEmpty() bool {
	for range v.children() {
		return false
	}
	return len(v.text()) == 0
}

// peek finds a member, and does not count as reading it.
func (v value) peek(key string) value {
	if !v.isObject() {
		return value{}
	}
	nodes, data := v.doc.nodes, v.doc.data
	for at, end := v.at+1, nodes[v.at].next; at < end; at = nodes[at].next {
		if n := &nodes[at]; string(data[n.keyStart:n.keyEnd]) == key && n.marks&omitted == 0 && data[n.start] != 'n' {
			return value{v.doc, at}
		}
	}
	return value{}
}

// peekOmitted finds a member that counts as not sent.
func (v value) peekOmitted(key string) value {
	for at, end := v.at+1, v.node().next; at < end; at = v.doc.nodes[at].next {
		if member := (value{v.doc, at}); member.node().marks&omitted != 0 && string(member.key()) == key {
			return member
		}
	}
	return value{}
}

// take reads a member if it has the right type. One of another type stays unread.
func (v value) take(key string, hasType func(value) bool) value {
	member := v.peek(key)
	if v.isObject() {
		v.node().marks |= opened
	}
	if !hasType(member) {
		return value{}
	}
	member.node().marks |= read
	return member
}

func (v value) string(key string) value { return v.take(key, value.isString) }
func (v value) number(key string) value { return v.take(key, value.isNumber) }
func (v value) array(key string) value  { return v.take(key, value.isArray) }

func (v value) boolean(key string) value {
	return v.take(key, func(m value) bool { return m.isTrue() || m.isFalse() })
}

// content reads a member that is a string or a list.
func (v value) content(key string) value {
	return v.take(key, func(m value) bool { return m.isString() || m.isArray() })
}

// whole reads an object that is carried as it is, whatever it holds.
func (v value) whole(key string) value { return v.take(key, value.isObject) }

// object reads an object whose members are then read in turn.
func (v value) object(key string) value {
	member := v.whole(key)
	if member.present() {
		member.node().marks |= opened
	}
	return member
}

// unread visits the members of opened objects that nothing has read.
func (d *document) unread() iter.Seq[value] {
	return func(yield func(value) bool) {
		for at := 1; at < len(d.nodes); at++ {
			n := &d.nodes[at]
			if n.marks&(read|omitted) == 0 && n.parent >= 0 && d.nodes[n.parent].marks&opened != 0 &&
				d.data[n.start] != 'n' && !yield(value{d, int32(at)}) {
				return
			}
		}
	}
}

// appendPath writes the keys that lead to a value, with dots between. Lists add nothing.
func (v value) appendPath(path []byte) []byte {
	if v.node().parent < 0 {
		return path
	}
	parent := value{v.doc, v.node().parent}
	path = parent.appendPath(path)
	if !parent.isObject() {
		return path
	}
	if len(path) > 0 {
		path = append(path, '.')
	}
	return append(path, v.key()...)
}

// omit hides what a path leads to. In a list, a step may also name the type of its elements.
func (v value) omit(path []string) {
	for child := range v.children() {
		matches := string(child.key()) == path[0]
		if v.isArray() {
			matches = child.peek("type").is(path[0])
		}
		switch {
		case matches && len(path) == 1:
			child.node().marks |= omitted
		case v.isArray():
			child.omit(path)
		case matches:
			child.omit(path[1:])
		}
	}
}

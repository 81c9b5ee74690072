package wire

import "bytes"

// MaxDepth bounds the nesting of arrays and objects.
const MaxDepth = 128

// inlineMediaBytes is the size from which a base64 string counts as media, not as text.
const inlineMediaBytes = 2 << 10

var byteOrderMark = []byte("\xef\xbb\xbf")

// scanner validates JSON in one pass without decoding it. Its methods take the
// offset of a value and return the offset after it, or failed.
type scanner struct {
	data []byte
	// onMember receives each member of the outermost object. The key keeps its quotes.
	onMember func(key []byte, value member)
	current  member
	// place is where the value at hand lies among the marked paths, and onMark receives the values at their ends.
	place  *place
	onMark func(m mark, at span, depth int)

	failedAt int
	tooDeep  bool
	media    media
	// known holds the first long strings, so that a second look at the opening messages can skip them.
	known *knownTexts
}

// media counts inline images, audio and files, which cost far less than a token per four bytes.
type media struct{ count, bytes int }

const failed = -1

type span struct{ start, end int }

// member locates a top-level value and, for an array, its opening elements.
type member struct {
	span
	keyStart int
	elements int
	opening  [4]span
}

// head returns the opening elements of an array, and none for another value.
func (m *member) head() []span { return m.opening[:min(m.elements, len(m.opening))] }

// ValidJSON reports whether data is one JSON value that nests at most MaxDepth deep.
func ValidJSON(data []byte) bool {
	s := scanner{data: data}
	return s.document()
}

// holdsSomething reports whether a valid value is other than null, "", [] and {}.
func holdsSomething(value []byte) bool {
	switch value[0] {
	case 'n':
		return false
	case '"':
		return len(value) > len(`""`)
	case '[', '{':
		return len(bytes.TrimLeft(value[1:], jsonSpace)) > 1
	}
	return true
}

func (m media) less(part media) media { return media{m.count - part.count, m.bytes - part.bytes} }

// tokens estimates the size of a document that is so many bytes long.
func (m media) tokens(size int) int { return (size-m.bytes)/bytesPerToken + m.count*tokensPerMedia }

func (s *scanner) document() bool {
	end := s.value(s.skipSpace(0), 0)
	if end == failed {
		return false
	}
	s.failedAt = s.skipSpace(end)
	return s.failedAt == len(s.data)
}

func (s *scanner) fail(at int) int {
	s.failedAt = at
	return failed
}

// at returns 0, which is valid nowhere, past the end.
func (s *scanner) at(i int) byte {
	if i < len(s.data) {
		return s.data[i]
	}
	return 0
}

func (s *scanner) skipSpace(i int) int {
	for c := s.at(i); c <= ' ' && (c == ' ' || c == '\n' || c == '\t' || c == '\r'); c = s.at(i) {
		i++
	}
	return i
}

func (s *scanner) value(i, depth int) int {
	switch c := s.at(i); c {
	case '"':
		return s.text(i)
	case '{', '[':
		if depth == MaxDepth {
			s.tooDeep = true
			return s.fail(i)
		}
		if c == '{' {
			return s.object(i, depth+1)
		}
		return s.array(i, depth+1)
	case 't':
		return s.literal(i, "true")
	case 'f':
		return s.literal(i, "false")
	case 'n':
		return s.literal(i, "null")
	}
	return s.number(i)
}

// valueAt scans a value that lies at a place, and reports it if the place is marked.
func (s *scanner) valueAt(at *place, i, depth int) int {
	s.place = at
	end := s.value(i, depth)
	if at != nil && at.mark != unmarked && end != failed {
		s.onMark(at.mark, span{i, end}, depth)
	}
	return end
}

func (s *scanner) object(i, depth int) int {
	here := s.place
	if i = s.skipSpace(i + 1); s.at(i) == '}' {
		return i + 1
	}
	for {
		if s.at(i) != '"' {
			return s.fail(i)
		}
		keyEnd := s.text(i)
		if keyEnd == failed {
			return failed
		}
		key, keyStart := s.data[i:keyEnd], i
		if i = s.skipSpace(keyEnd); s.at(i) != ':' {
			return s.fail(i)
		}
		start := s.skipSpace(i + 1)
		if i = s.valueAt(here.member(key), start, depth); i == failed {
			return failed
		}
		if i-start > inlineMediaBytes && s.data[start] == '"' {
			s.noteMedia(key, s.data[start:i])
		}
		if depth == 1 && s.onMember != nil {
			s.current.span, s.current.keyStart = span{start, i}, keyStart
			s.onMember(key, s.current)
			s.current = member{}
		}
		if i = s.skipSpace(i); s.at(i) == '}' {
			return i + 1
		}
		if s.at(i) != ',' {
			return s.fail(i)
		}
		i = s.skipSpace(i + 1)
	}
}

func (s *scanner) noteMedia(key, value []byte) {
	if string(key) == `"data"` || string(key) == `"file_data"` || string(key) == `"encrypted_content"` ||
		bytes.HasPrefix(value, []byte(`"data:`)) && bytes.Contains(value[:128], []byte(";base64,")) {
		s.media.count++
		s.media.bytes += len(value)
	}
}

func (s *scanner) array(i, depth int) int {
	each := s.place.element()
	if i = s.skipSpace(i + 1); s.at(i) == ']' {
		return i + 1
	}
	for {
		start := i
		if i = s.valueAt(each, start, depth); i == failed {
			return failed
		}
		if depth == 2 {
			if s.current.elements < len(s.current.opening) {
				s.current.opening[s.current.elements] = span{start, i}
			}
			s.current.elements++
		}
		if i = s.skipSpace(i); s.at(i) == ']' {
			return i + 1
		}
		if s.at(i) != ',' {
			return s.fail(i)
		}
		i = s.skipSpace(i + 1)
	}
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

func (s *scanner) literal(i int, word string) int {
	if end := i + len(word); end <= len(s.data) && string(s.data[i:end]) == word {
		return end
	}
	return s.fail(i)
}

func (s *scanner) number(i int) int {
	if s.at(i) == '-' {
		i++
	}
	if s.at(i) == '0' {
		i++
	} else if i = s.digits(i); i == failed {
		return failed
	}
	if s.at(i) == '.' {
		if i = s.digits(i + 1); i == failed {
			return failed
		}
	}
	if s.at(i)|0x20 != 'e' {
		return i
	}
	if i++; s.at(i) == '+' || s.at(i) == '-' {
		i++
	}
	return s.digits(i)
}

func (s *scanner) digits(i int) int {
	if !isDigit(s.at(i)) {
		return s.fail(i)
	}
	for isDigit(s.at(i)) {
		i++
	}
	return i
}

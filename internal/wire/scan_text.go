package wire

import (
	"encoding/binary"
	"math/bits"
)

const (
	ones, highs = 0x0101010101010101, 0x8080808080808080

	blockBytes = 64
	// shortTextBytes is how much of a string is taken word by word, which is quicker for keys and deltas.
	shortTextBytes = 32
	longestEscape  = len(`\u0000`)
)

// text skips a string. Prompts are nearly all string, so it never looks at plain bytes one by one.
func (s *scanner) text(start int) int {
	data, i := s.data, start+1
	for i < len(data) {
		if i-start > shortTextBytes && i+blockBytes+longestEscape <= len(data) {
			return s.longText(start, i)
		}
		if i+8 <= len(data) {
			found := special(binary.LittleEndian.Uint64(data[i:]))
			if found == 0 {
				i += 8
				continue
			}
			i += bits.TrailingZeros64(found) / 8
		}
		if data[i] == '"' {
			return i + 1
		}
		if i = s.character(i); i == failed {
			return failed
		}
	}
	return s.fail(len(data))
}

// character skips one byte or escape inside a string.
func (s *scanner) character(i int) int {
	switch c := s.data[i]; {
	case c < ' ':
		return s.fail(i)
	case c != '\\':
		return i + 1
	case escapeFlags[s.at(i+1)]&shortEscape != 0:
		return i + 2
	case i+longestEscape <= len(s.data) && isUnicodeEscape((*[longestEscape]byte)(s.data[i:])):
		return i + longestEscape
	}
	return s.fail(i)
}

// longText goes on from offset i of the string at start.
func (s *scanner) longText(start, i int) int {
	if end, ok := s.known.end(start); ok {
		return end
	}
	for i = skipBlocks(s.data, i); i < len(s.data); {
		if s.data[i] == '"' {
			s.known.add(span{start, i + 1})
			return i + 1
		}
		if i = s.character(i); i == failed {
			return failed
		}
	}
	return s.fail(len(s.data))
}

// knownTexts remembers where the first long strings of a document end. Nil remembers nothing.
type knownTexts struct {
	texts [8]span
	count int
}

func (k *knownTexts) add(text span) {
	const worthRemembering = 2 << 10
	if k != nil && k.count < len(k.texts) && text.end-text.start >= worthRemembering {
		k.texts[k.count] = text
		k.count++
	}
}

func (k *knownTexts) end(start int) (end int, ok bool) {
	for i := 0; k != nil && i < k.count; i++ {
		if k.texts[i].start == start {
			return k.texts[i].end, true
		}
	}
	return 0, false
}

// skipBlocks passes over the valid inside of a string, and stops at its end, at a
// fault or near the end of data. It first turns a block into one bit for each
// special byte, so that finding an escape does not wait on checking the one before.
func skipBlocks(data []byte, i int) int {
	for i+blockBytes+longestEscape <= len(data) {
		block := (*[blockBytes + longestEscape]byte)(data[i:])
		var found uint64
		for at := 0; at < blockBytes; at += 16 {
			found = found>>16 | gather(special(binary.LittleEndian.Uint64(block[at:])))>>8 |
				gather(special(binary.LittleEndian.Uint64(block[at+8:])))
		}
		next := blockBytes
		for found != 0 {
			at := bits.TrailingZeros64(found) % blockBytes
			escape := (*[longestEscape]byte)(block[at:])
			if escape[0] != '\\' || escapeFlags[escape[1]]&shortEscape == 0 && !isUnicodeEscape(escape) {
				return i + at
			}
			// The escaped byte may look special too, and may lie in the next block.
			found &^= (found & -found) * 3
			next = at + 2
		}
		i += max(next, blockBytes)
	}
	return i
}

// special sets the high bit of each byte that is a quote, a backslash or a control character.
func special(word uint64) uint64 {
	low := word &^ highs
	// With its second bit flipped, a quote comes right after the control characters.
	notQuoteOrControl := (low ^ 2*ones) + (0x80-0x21)*ones
	notBackslash := (low ^ '\\'*ones) + 0x7f*ones
	return ^(notQuoteOrControl&notBackslash | word) & highs
}

// gather packs the high bits of a word's bytes into its top byte.
func gather(high uint64) uint64 { return high * 0x0002040810204081 & (0xff << 56) }

const shortEscape, hexDigit = 1, 2

var escapeFlags = func() (flags [256]uint8) {
	for _, c := range `"\/bfnrt` {
		flags[c] |= shortEscape
	}
	for _, c := range "0123456789abcdefABCDEF" {
		flags[c] |= hexDigit
	}
	return flags
}()

func isUnicodeEscape(e *[longestEscape]byte) bool {
	return e[1] == 'u' && escapeFlags[e[2]]&escapeFlags[e[3]]&escapeFlags[e[4]]&escapeFlags[e[5]]&hexDigit != 0
}

package wire

import "math/bits"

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
			found := special(word(data[i:]))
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
	for i = skipBlocks(s.data, i); i < len(s.data); i = skipBlocks(s.data, i) {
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
	// escaped is 1 if the block begins with the second byte of an escape.
	var escaped uint64
	for ; i+blockBytes+longestEscape <= len(data); i += blockBytes {
		block := (*[blockBytes + longestEscape]byte)(data[i:])
		starts := escapeStarts(specialBits((*[blockBytes]byte)(block[:])) &^ escaped)
		for escaped = starts >> (blockBytes - 1); starts != 0; starts &= starts - 1 {
			at := bits.TrailingZeros64(starts) % blockBytes
			escape := (*[longestEscape]byte)(block[at:])
			if escape[0] != '\\' || escapeFlags[escape[1]]&shortEscape == 0 && !isUnicodeEscape(escape) {
				return i + at
			}
		}
	}
	return i + int(escaped)
}

// escapeStarts keeps the first bit of each run and every second one after it: the bytes between are escaped.
func escapeStarts(special uint64) uint64 {
	const even = 0x5555555555555555
	// Adding a run's first bit carries through the run, and so clears it.
	evenRuns := special &^ (special + special&^(special<<1)&even)
	return evenRuns&even | special&^evenRuns&^even
}

// special sets the high bit of each byte that is a quote, a backslash or a control
// character. By a borrow, it may also flag a # or ] that follows a flagged byte.
func special(w uint64) uint64 {
	// With its second bit flipped, a quote comes right after the control characters.
	return ((w ^ 2*ones - 0x21*ones) | (w ^ '\\'*ones - ones)) &^ w & highs
}

// specialBits gives a bit for each byte that special flags.
func specialBits(block *[blockBytes]byte) uint64 {
	// Bit j of byte k stands for byte k of word j, so the matrix must be transposed.
	m := special(word(block[0:]))>>7 | special(word(block[8:]))>>6 | special(word(block[16:]))>>5 | special(word(block[24:]))>>4 |
		special(word(block[32:]))>>3 | special(word(block[40:]))>>2 | special(word(block[48:]))>>1 | special(word(block[56:]))
	if m == 0 {
		return 0
	}
	m = swapBits(m, 7, 0x00aa00aa00aa00aa)
	m = swapBits(m, 14, 0x0000cccc0000cccc)
	return swapBits(m, 28, 0x00000000f0f0f0f0)
}

// swapBits exchanges the bits of a mask with those that lie a distance above them.
func swapBits(m uint64, distance uint, mask uint64) uint64 {
	differ := (m ^ m>>distance) & mask
	return m ^ differ ^ differ<<distance
}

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

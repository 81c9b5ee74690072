package translate

import (
	"bytes"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

// text is the inside of a JSON string, with its escapes. Two of them joined are a third.
type text []byte

// escapeLetters and the characters that they stand for.
const escapeLetters, escapedCharacters = "bfnrt", "\b\f\n\r\t"

// blank reports text that is empty or only white space.
func (t text) blank() bool {
	for i := 0; i < len(t); i++ {
		switch {
		case t[i] == ' ':
		case t[i] == '\\' && i+1 < len(t) && (t[i+1] == 'n' || t[i+1] == 'r' || t[i+1] == 't'):
			i++
		default:
			return false
		}
	}
	return true
}

func (t text) hasPrefix(prefix string) bool {
	return len(t) >= len(prefix) && string(t[:len(prefix)]) == prefix
}

// appendDecoded writes the characters that the text stands for, which are never longer than it.
func (t text) appendDecoded(to []byte) []byte {
	for {
		at := bytes.IndexByte(t, '\\')
		if at < 0 || at == len(t)-1 {
			return append(to, t...)
		}
		to, t = append(to, t[:at]...), t[at:]
		if r, ok := t.unicodeEscape(); ok {
			t = t[len(`\u0000`):]
			if low, ok := t.unicodeEscape(); ok && utf16.DecodeRune(r, low) != utf8.RuneError {
				r, t = utf16.DecodeRune(r, low), t[len(`\u0000`):]
			}
			to = utf8.AppendRune(to, r)
			continue
		}
		c := t[1]
		if letter := bytes.IndexByte([]byte(escapeLetters), c); letter >= 0 {
			c = escapedCharacters[letter]
		}
		to, t = append(to, c), t[2:]
	}
}

func (t text) unicodeEscape() (rune, bool) {
	if len(t) < len(`\u0000`) || !t.hasPrefix(`\u`) {
		return 0, false
	}
	code, err := strconv.ParseUint(string(t[2:6]), 16, 16)
	return rune(code), err == nil
}

// appendCompact writes a valid JSON value as text, without the space between its tokens.
func appendCompact(to text, raw []byte) text {
	inString, from := false, 0
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '\\':
			to, from = append(append(to, raw[from:i]...), `\\`...), i+1
			if raw[i+1] == '"' || raw[i+1] == '\\' {
				to = append(to, '\\')
			}
			i++
		case c == '"':
			to, from, inString = append(append(to, raw[from:i]...), '\\'), i, !inString
		case c <= ' ' && !inString:
			to, from = append(to, raw[from:i]...), i+1
		}
	}
	return append(to, raw[from:]...)
}

// output builds JSON, and places its commas. A dry one only counts, and never too little.
type output struct {
	bytes []byte
	dry   bool
	size  int
}

func (o *output) literal(s string) {
	if o.dry {
		o.size += len(s)
	} else {
		o.bytes = append(o.bytes, s...)
	}
}

func (o *output) write(b []byte) {
	if o.dry {
		o.size += len(b)
	} else {
		o.bytes = append(o.bytes, b...)
	}
}

// next starts a member or an element with some JSON.
func (o *output) next(start string) {
	if last := len(o.bytes) - 1; o.dry || last >= 0 && o.bytes[last] != '{' && o.bytes[last] != '[' {
		o.literal(",")
	}
	o.literal(start)
}

func (o *output) key(key string) {
	o.next(`"`)
	o.literal(key)
	o.literal(`":`)
}

// value writes a member, unless its value is absent.
func (o *output) value(key string, v value) {
	if v.present() {
		o.key(key)
		o.write(v.raw())
	}
}

func (o *output) text(key string, pieces ...text) {
	o.key(key)
	o.literal(`"`)
	for _, piece := range pieces {
		o.write(piece)
	}
	o.literal(`"`)
}

// word writes a string that needs no escapes.
func (o *output) word(key, word string) { o.text(key, text(word)) }

func (o *output) number(key string, n int) {
	var digits [20]byte
	o.key(key)
	o.write(strconv.AppendInt(digits[:0], int64(n), 10))
}

// encoded writes a JSON value inside a string.
func (o *output) encoded(key string, v value) {
	o.key(key)
	o.literal(`"`)
	if raw := v.raw(); o.dry {
		o.size += len(raw) + bytes.Count(raw, []byte(`"`)) + bytes.Count(raw, []byte(`\`))
	} else {
		o.bytes = appendCompact(o.bytes, raw)
	}
	o.literal(`"`)
}

// object writes a call's arguments as the object that they spell, on one line. It is empty if they were cut short.
func (o *output) object(arguments text) {
	decoded := arguments.appendDecoded(nil)
	if !isObject(decoded) {
		o.literal("{}")
		return
	}
	// JSON has line ends only between its tokens.
	o.write(slices.DeleteFunc(decoded, isLineEnd))
}

func isLineEnd(c byte) bool { return c == '\n' || c == '\r' }

// event starts a server-sent event whose data repeats its name as its type.
func (o *output) event(name string) {
	o.literal("event: ")
	o.literal(name)
	o.literal("\ndata: {")
	o.word("type", name)
}

func (o *output) endEvent() { o.literal("}\n\n") }

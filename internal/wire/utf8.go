package wire

import (
	"encoding/binary"
	"unicode/utf8"
)

// validUTF8 is utf8.Valid without a branch for each character, which makes that
// slow on any language but English.
func validUTF8(data []byte) bool {
	const step = 32
	// owed marks the bytes of the next word that must continue a character.
	var owed, faults uint64
	rest := data
	// Each word is read with the byte after it.
	for ; len(rest) > step; rest = rest[step:] {
		block := (*[step + 1]byte)(rest)
		if (word(block[0:])|word(block[8:])|word(block[16:])|word(block[24:]))&highs|owed == 0 {
			continue
		}
		for at := 0; at < step; at += 8 {
			// The high bit of each byte says whether it begins a character of at least so many bytes.
			w := word(block[at:])
			high := w & highs
			two := high & (w << 1)
			three := two & (w << 2)
			four := three & (w << 3)
			faults |= (two<<8 | three<<16 | four<<24 | owed) ^ high ^ two
			owed = two>>56 | three>>48 | four>>40

			// Of two bytes, C0 and C1 are overlong. Of three, so is E0 before 80-9F, and ED before A0-BF is a surrogate.
			upper := word(block[at+1:]) >> 5 & ones
			faults |= (two ^ three) &^ (w&(0x1e*ones) + 0x7f*ones)
			faults |= (three ^ four) &^ (w&(0x0f*ones) ^ upper*0x0d + 0x7f*ones)
			if four != 0 {
				faults |= four & outsidePlanes(w, word(block[at+1:]))
			}
		}
	}
	// The last character checked may be unfinished.
	tail := len(data) - len(rest)
	for owed != 0 {
		if tail--; utf8.RuneStart(data[tail]) {
			break
		}
	}
	return faults == 0 && utf8.Valid(data[tail:])
}

// outsidePlanes sets the high bit of each byte that, as the first of four, would not name one of planes 1 to 16.
func outsidePlanes(first, second uint64) uint64 {
	plane := first&(0x0f*ones)<<2 | second>>4&(0x03*ones)
	return ^(plane + 0x7f*ones) | (plane + (0x80-17)*ones)
}

func word(b []byte) uint64 { return binary.LittleEndian.Uint64(b) }

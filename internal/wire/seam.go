package wire

import (
	"bytes"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// verdict says whether a target has carried on from the text that it was sent.
type verdict int

const (
	undecided verdict = iota
	joined
	strayed
)

// These lengths leave out whitespace, but for shortestEcho.
const (
	// shortestEcho is the least text that a model would not repeat by chance, whole and in one delta.
	shortestEcho = 24
	// repeatedOpening is how much of the answer's opening shows that it has begun again.
	repeatedOpening = 16
	// Of the answer's end, a repeat is looked for from a long word up to a sentence.
	shortestOverlap, longestOverlap = 6, 128
	// longestDoubled is the longest word that a text may have twice in a row by right.
	longestDoubled = 12
	// leadIn is how much of the text before a passage shows that it comes after the same words as before.
	leadIn = 4
	// longestFirstWord bounds the wait for a continuation's first word.
	longestFirstWord = 32
)

// seam joins a continuation to the text before it, and judges whether it is one.
//
// A server that does not continue a message answers it. The answer repeats what the
// client has, or else it begins as a message does: with a capital or a heading, and
// with no space before it, where a continuation brings its own or finishes a word.
type seam struct {
	// earlier counts the output of the parts before, and inPrompt those of its tokens that were sent back.
	earlier, inPrompt int
	// words is the text that was sent back, until the verdict.
	words []byte
	// space is the trailing whitespace that the client has, and the target may yet write again.
	space string
	// strict says that the target is not known to continue, so that doubt counts against it.
	strict bool

	verdict verdict
	// opening is the text of the events that are held.
	opening string
	held    []heldEvent
	// item is the target's own id for the message, on an API that gives it one.
	item string
}

// take judges the seam with one more part, and returns the text that it adds.
func (s *seam) take(p part) string {
	// A server that parses its own output may send the prefill back with the first token.
	if s.opening == "" && len(s.words) >= shortestEcho {
		p.text = strings.TrimPrefix(p.text, string(s.words))
	}
	s.opening += p.text
	switch {
	case p.foreign:
		s.verdict = strayed
	case len(s.words) == 0:
		s.verdict = joined
	default:
		begins, repeats := s.beginsAnew(p.closes), s.repeats(p.closes)
		if begins == strayed || repeats == strayed {
			s.verdict = strayed
		} else {
			s.verdict = min(begins, repeats)
		}
	}
	return p.text
}

var (
	// opensMessage matches the usual ways in which a model starts a message, or takes one up again.
	opensMessage = regexp.MustCompile("^(\\p{Lu}[\\p{Ll}'’]*[,.:!]?\\s|#+ |\\*\\*\\p{Lu}|```|\\.\\.\\.\\s*\\pL|…)")
	// mayOpenMessage adds words in capitals, and scripts with neither case nor spaces, in which no seam can be seen.
	mayOpenMessage = regexp.MustCompile(`^(["“]?\p{Lu}[\pL'’]*[,.:!]?\s|\p{Lo})`)
)

func (s *seam) beginsAnew(final bool) verdict {
	opening := s.opening
	if final {
		opening += " "
	}
	first, _ := utf8.DecodeRuneInString(opening)
	switch {
	case strings.TrimSpace(opening) == "" && !final:
		return undecided
	case strings.TrimSpace(opening) == "" && s.strict:
		// It may have taken the message for complete, and the client would take the answer for whole.
		return strayed
	case s.strict && mayOpenMessage.MatchString(opening), opensMessage.MatchString(opening) && (s.strict || s.endsInProse()):
		return strayed
	case !unicode.IsUpper(first) && !strings.ContainsRune("#*`.\"“", first),
		strings.ContainsFunc(opening, unicode.IsSpace), len(opening) > longestFirstWord:
		return joined
	}
	return undecided
}

// endsInProse is false in a block of code, and after a sign that a capital may follow at once, such as a bracket.
func (s *seam) endsInProse() bool {
	last, _ := utf8.DecodeLastRune(s.words)
	inCode := bytes.Count(s.words, []byte("```"))%2 == 1
	return s.space != "" || !inCode && (unicode.IsLetter(last) || unicode.IsDigit(last) || strings.ContainsRune(".,:;!?", last))
}

func withoutSpace(text string) string { return strings.Join(strings.Fields(text), "") }

// repeats looks for the answer's opening, or its last words, at the start of the continuation.
func (s *seam) repeats(final bool) verdict {
	before, next := withoutSpace(string(s.words)), withoutSpace(s.opening)
	opening, ending := before[:min(len(before), repeatedOpening)], before[max(0, len(before)-longestOverlap):]
	least := s.leastOverlap()
	repeated := strings.HasPrefix(next, opening) || final && next != "" && strings.HasPrefix(opening, next)
	for ; !repeated && len(ending) >= least && !strings.HasPrefix(ending, next); ending = ending[1:] {
		repeated = strings.HasPrefix(next, ending)
	}
	repeated = repeated || len(ending) >= least && ending == next
	// A list or a refrain repeats itself by right: the same words have led to this passage before.
	half := len(before) / 2
	recurs := half >= leadIn && strings.Contains(before, before[len(before)-leadIn:]+next[:min(len(next), half, repeatedOpening)])
	// But in a text that is one short phrase over and over, nothing tells a new start from a continuation.
	if s.strict && strings.Contains(before[1:min(len(before), 2*repeatedOpening)], opening[:min(half, repeatedOpening)]) {
		recurs = false
	}
	switch {
	case recurs && (repeated || len(next) >= repeatedOpening):
		return joined
	case repeated:
		return strayed
	case !final && (strings.HasPrefix(opening, next) || len(ending) >= least):
		return undecided
	}
	return joined
}

// leastOverlap trusts a target that is known to continue with one doubled word. One that takes a sentence up again repeats more.
func (s *seam) leastOverlap() int {
	lastWord := len(s.words) - 1 - bytes.LastIndexFunc(s.words, unicode.IsSpace)
	if s.strict || lastWord > longestDoubled {
		return shortestOverlap
	}
	return max(shortestOverlap, lastWord+1)
}

func (s *seam) dropRepeatedSpace(text string) string {
	for text != "" && s.space != "" {
		_, size := utf8.DecodeRuneInString(s.space)
		if !strings.HasPrefix(text, s.space[:size]) {
			s.space = ""
			break
		}
		text, s.space = text[size:], s.space[size:]
	}
	return text
}

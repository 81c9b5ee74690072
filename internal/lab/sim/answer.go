package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

var alphabet = strings.Fields(`alpha bravo charlie delta echo foxtrot golf hotel india juliett kilo lima
	mike november oscar papa quebec romeo sierra tango uniform victor whiskey xray yankee zulu`)

// ToolArguments is what every tool is called with.
const ToolArguments = `{"word":"alpha"}`

// Recite returns the text of an answer that is the given number of tokens
// long: " alpha bravo charlie" for three.
func Recite(tokens int) string { return strings.Join(recital(tokens), "") }

// Prose is like Recite, but as in a real answer the opening never comes round again.
func Prose(tokens int) string { return strings.Join(prose(tokens), "") }

func prose(tokens int) []string {
	words, source := make([]string, tokens), rand.NewPCG(1, 1)
	for i := range words {
		words[i] = " " + alphabet[source.Uint64()%uint64(len(alphabet))]
	}
	return words
}

func recital(tokens int) []string {
	words := make([]string, tokens)
	for i := range words {
		words[i] = " " + alphabet[i%len(alphabet)]
	}
	return words
}

// answer is what a region will say, in no API's terms.
type answer struct {
	request
	id           string
	created      int64
	tokens       []string // text, or the arguments when a tool is called
	thinking     bool     // a thinking block comes first, where the API has them
	signature    string
	hitLimit     bool
	cachedTokens int // known once the request has a slot
}

func (r *Region) compose(in request, serial int64) *answer {
	a := &answer{request: in, id: fmt.Sprintf("%s-%d", r.opts.Name, serial), created: time.Now().Unix()}
	a.thinking = r.opts.Think > 0 || r.opts.Signs
	if r.opts.Signs {
		a.signature = r.sign(serial)
	}
	switch {
	case in.problem() != "":
		// It will be refused, and its limit may be any size.
	case in.tool != "":
		a.tokens = strings.SplitAfter(ToolArguments, ":")
	case in.limit.Exists():
		a.tokens, a.hitLimit = r.words(in, int(in.limit.Int())), true
	default:
		a.tokens = r.words(in, r.opts.DefaultTokens)
	}
	return a
}

// words gives so many words of the answer, from where the request has left off.
func (r *Region) words(in request, count int) []string {
	text := recital
	if r.opts.Prose {
		text = prose
	}
	if !r.opts.Continues {
		return text(count)
	}
	said := strings.Fields(in.trailingAnswer())
	words := text(len(said) + count)
	if !slices.Equal(said, strings.Fields(strings.Join(words[:len(said)], ""))) {
		return words[:count]
	}
	return words[len(said):]
}

// RegionOf returns the name of the region that gave an answer, from the
// answer's id in any API, or "" if the id has another form.
func RegionOf(id string) string {
	first, last := strings.IndexAny(id, "-_"), strings.LastIndexByte(id, '-')
	if first < 0 || last <= first {
		return ""
	}
	return id[first+1 : last]
}

func (a *answer) text() string { return strings.Join(a.tokens, "") }

// errorFormat words the body of an error response.
type errorFormat interface {
	failure(status int, message string) []byte
}

// api words the answers and errors of one route.
type api interface {
	errorFormat
	// whole is the body of a non-streamed answer.
	whole(a *answer) []byte
}

// streamingAPI is an api that can also answer in server-sent events. Each
// method returns whole events, and is called in the order they are sent.
type streamingAPI interface {
	api
	preamble(a *answer) []byte
	ping() []byte
	token(a *answer, i int) []byte
	ending(a *answer) []byte
	// overloaded ends a stream with an error.
	overloaded(a *answer) []byte
}

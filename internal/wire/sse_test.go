package wire_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const bom = "\xef\xbb\xbf"

type message struct{ name, data string }

var framingCases = map[string]struct {
	input string
	want  []message
	rest  string
}{
	"named":              {"event: a\ndata: 1\n\n", []message{{"a", "1"}}, ""},
	"name comes last":    {"data: 1\nevent: a\n\n", []message{{"a", "1"}}, ""},
	"name is not kept":   {"event: a\ndata: 1\n\ndata: 2\n\n", []message{{"a", "1"}, {"", "2"}}, ""},
	"one space is cut":   {"data:1\n\ndata:  2\n\n", []message{{"", "1"}, {"", " 2"}}, ""},
	"several data lines": {"data: 1\r\ndata\r\n: note\r\ndata: 2\r\n\r\n", []message{{"", "1\n\n2"}}, ""},
	"other fields":       {"id: 7\nretry: 5\nData: no\ndata: a:b\n\n", []message{{"", "a:b"}}, ""},
	"byte order mark":    {bom + "data: 1\n\n" + bom + "data: 2\n\n", []message{{"", "1"}}, ""},
	"mixed endings":      {"data: 1\n\r\ndata: 2\r\n\ndata: 3\r\r\ndata: 4\r\n\r", []message{{"", "1"}, {"", "2"}, {"", "3"}, {"", "4"}}, ""},
	"spare blank lines":  {"\n\ndata: 1\n\n\n\n", []message{{"", "1"}}, ""},
	"half a line":        {"data: 1\n\ndata: {\"a", []message{{"", "1"}}, "data: {\"a"},
	"no blank line":      {"data: 1\r\n", nil, "data: 1\r\n"},
	"nothing":            {"", nil, ""},
}

// messagesOf leaves out comments and blank lines, which a client never sees.
func messagesOf(events []event) []message {
	var messages []message
	for _, e := range events {
		if e.name != "" || e.data != "" {
			messages = append(messages, message{e.name, e.data})
		}
	}
	return messages
}

func TestFraming(t *testing.T) {
	for name, tc := range framingCases {
		t.Run(name, func(t *testing.T) {
			for size := 1; size <= len(tc.input)+1; size++ {
				events, rest := frameAll(t, inPiecesOf(size, []byte(tc.input)), []byte(tc.input))
				if got := messagesOf(events); !slices.Equal(got, tc.want) || rest != tc.rest {
					t.Fatalf("reads of %d: got %q and %q, want %q and %q", size, got, rest, tc.want, tc.rest)
				}
			}
		})
	}
}

// A framer that read past an event's end would hold a token back until the next one came.
func TestFramerReturnsAnEventWithoutReadingOn(t *testing.T) {
	for _, ending := range []string{"\n", "\r\n", "\r"} {
		input := "data: 1" + ending + ending
		after := strings.NewReader("data: 2")
		got, err := wire.NewFramer(io.MultiReader(inPiecesOf(1, []byte(input)), after)).Next()
		if err != nil || string(got.Raw) != input || after.Len() != len("data: 2") {
			t.Errorf("%q: got %q, %v, with %d later bytes unread", ending, got.Raw, err, after.Len())
		}
	}
}

func TestFramerKeepsWhatPrecedesAReadError(t *testing.T) {
	reset := errors.New("reset")
	framer := wire.NewFramer(io.MultiReader(strings.NewReader("data: 1\n\ndata: 2\n\ndata: 3"), iotest.ErrReader(reset)))
	if got, ok := framer.Buffered(); ok {
		t.Fatalf("Buffered read %q from the source", got.Raw)
	}
	if got, err := framer.Next(); err != nil || string(got.Data) != "1" {
		t.Fatalf("first event: %q, %v", got.Data, err)
	}
	if got, ok := framer.Buffered(); !ok || string(got.Data) != "2" {
		t.Fatalf("second event: %q, %v", got.Data, ok)
	}
	if _, err := framer.Next(); !errors.Is(err, reset) || string(framer.Rest().Data) != "3" {
		t.Fatalf("at the end: %v, with %q left", err, framer.Rest().Data)
	}
}

func TestEventSizeLimit(t *testing.T) {
	const small = "data: 1\n\n"
	around := func(size int) *wire.Framer {
		large := "data: " + strings.Repeat("x", size-len("data: \n\n")) + "\n\n"
		framer := wire.NewFramer(io.MultiReader(strings.NewReader(small), strings.NewReader(large), strings.NewReader(small)))
		if got, err := framer.Next(); err != nil || string(got.Raw) != small {
			t.Fatalf("before the large event: %.20q, %v", got.Raw, err)
		}
		return framer
	}

	framer := around(wire.MaxEventBytes)
	for _, want := range []int{wire.MaxEventBytes, len(small)} {
		if got, err := framer.Next(); err != nil || len(got.Raw) != want {
			t.Fatalf("at the limit: got %d bytes and %v, want %d bytes", len(got.Raw), err, want)
		}
	}
	if _, err := around(wire.MaxEventBytes + 1).Next(); !errors.Is(err, wire.ErrEventTooLarge) {
		t.Fatalf("one byte over the limit: got %v", err)
	}
}

var lineEnding = regexp.MustCompile("\r\n|\r|\n")

// referenceMessages follows the HTML standard's event stream rules on a whole input.
func referenceMessages(input string) []message {
	lines := lineEnding.Split(strings.TrimPrefix(input, bom), -1)
	var (
		events []event
		name   string
		data   []string
	)
	for _, line := range lines[:max(0, len(lines)-1)] {
		field, value, _ := strings.Cut(line, ":")
		value = strings.TrimPrefix(value, " ")
		switch {
		case line == "":
			events = append(events, event{name: name, data: strings.Join(data, "\n")})
			name, data = "", nil
		case field == "event":
			name = value
		case field == "data":
			data = append(data, value)
		}
	}
	return messagesOf(events)
}

func checkFramer(t *testing.T, input []byte, seed uint64) {
	t.Helper()
	whole, _ := frameAll(t, bytes.NewReader(input), input)
	if got, want := messagesOf(whole), referenceMessages(string(input)); !slices.Equal(got, want) {
		t.Fatalf("%q: got %q, want %q", input, got, want)
	}
	for _, source := range []io.Reader{inPiecesOf(1, input), inRandomPieces(seed, input)} {
		if split, _ := frameAll(t, source, input); !slices.Equal(split, whole) {
			t.Fatalf("%q: got %q in pieces (seed %d) but %q at once", input, split, seed, whole)
		}
	}
	// Whatever a target sends, the answer is finished by the time it is said to end.
	for _, api := range []*wire.API{wire.Chat, wire.Completions, wire.Responses, wire.Messages} {
		stream := wire.NewStream(mustRead(t, api, `{"model":"m"}`))
		for _, e := range whole {
			if stream.Classify(e.onWire()) == wire.End && !stream.Finished() {
				t.Fatalf("%s: %q ends an unfinished answer", api.Name, e.raw)
			}
		}
	}
}

func TestFramerAgreesWithTheStandard(t *testing.T) {
	parts := []string{"\n", "\n", "\r", "\r\n", "\r\n", "data: ", "data:", "data", "event: ", ":", " ", "x", "[DONE]", "data: x\n\n", "event: x\n", bom, strings.Repeat("y", 509)}
	for seed := range uint64(600) {
		random := rand.New(rand.NewPCG(seed, 1))
		var input []byte
		for range random.IntN(1 << random.IntN(10)) {
			input = append(input, parts[random.IntN(len(parts))]...)
		}
		checkFramer(t, input, seed)
	}
}

func FuzzFramer(f *testing.F) {
	for _, tc := range framingCases {
		f.Add([]byte(tc.input), uint64(1))
	}
	for _, tc := range eventCases {
		f.Add([]byte("data: "+tc.data+"\n\ndata: [DONE]\n\n"), uint64(2))
	}
	f.Fuzz(checkFramer)
}

package wire

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestValidUTF8AgreesWithTheStandardLibrary(t *testing.T) {
	// The offsets straddle a word, a step and the tail.
	offsets, endings := []int{0, 5, 7, 29, 30, 31, 61, 63}, []string{"", "\x80", "\xbf\xbf", "\xbf\x80\x80", "a\x80", "\x80é"}
	seconds := []byte{0, 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc2, 0xe0, 0xed, 0xf0, 0xff}
	for first := range 256 {
		for _, second := range seconds {
			for _, ending := range endings {
				for _, offset := range offsets {
					data := bytes.Repeat([]byte{'a'}, 70)
					end := offset + copy(data[offset:], append([]byte{byte(first), second}, ending...))
					for _, data := range [][]byte{data, data[:end]} {
						if got := validUTF8(data); got != utf8.Valid(data) {
							t.Fatalf("%q: got %v", data, got)
						}
					}
				}
			}
		}
	}
}

func TestLongStringsAgreeWithEncodingJSON(t *testing.T) {
	const documents = 20_000
	pieces := []string{`\\`, `\\`, `\"`, `\n`, `\/`, `\u00e9`, `#`, `]`, `!`, `u`, `n`, ` `, `é`, `世`, `😀`, "\x7f", `some plain words`}
	faults := []string{`\`, `"`, `\u12`, `\uz123`, `\x`, `\#`, `\]`, "\n", "\x1f", "\x00", "\\\n", `","`, "\x80", "\xe4\xb8"}
	random := rand.New(rand.NewPCG(5, 6))
	valid := 0
	for range documents {
		text := make([]string, 1+random.IntN(120))
		variety := 1 + random.IntN(len(pieces))
		for i := range text {
			text[i] = pieces[random.IntN(variety)]
		}
		if random.IntN(2) == 0 {
			text[random.IntN(len(text))] = faults[random.IntN(len(faults))]
		}
		data := []byte(`["` + strings.Repeat("a", random.IntN(8)) + strings.Join(text, "") + `"` + strings.Repeat(" ", random.IntN(90)) + `]`)
		got := ValidJSON(data)
		if got != json.Valid(data) || validUTF8(data) != utf8.Valid(data) {
			t.Fatalf("%q: got %v as JSON and %v as UTF-8", data, got, validUTF8(data))
		}
		if got {
			valid++
		}
	}
	if valid < documents/4 || valid > documents*3/4 {
		t.Errorf("%d of %d documents were valid; the generator must exercise both outcomes", valid, documents)
	}
}

// deltaShapes have an @ wherever a value goes.
var deltaShapes = []string{
	`{"id":"a","created":@,"choices":[{"index":@,"delta":{"content":@},"logprobs":@,"finish_reason":@}],"usage":@,"error":@ }`,
	`{"choices":[{"index":@,"delta":{"content":@,"reasoning_details":[{"text":@,"signature":@}]},"finish_reason":"stop"}]}`,
	`{"choices":[{"delta":{"tool_calls":[{"function":{"arguments":@},"extra_content":{"google":{"thought_signature":@}}}]}}]}`,
	`{"choices":[{"text":@,"index":@,"finish_reason":@}]}`,
	`{"type":"response.output_text.delta","sequence_number":@,"delta":@,"obfuscation":@}`,
	`{"type":"response.output_item.done","sequence_number":@,"item":{"type":"reasoning","encrypted_content":@}}`,
	`{"type":"content_block_delta","delta":{"text":@,"signature":@}  }`,
	`{"type":"content_block_stop"}`,
}

var deltaValues = []string{
	`null`, `"a"`, `"b\n"`, `""`, `0`, `1`, `"stop"`, `"error"`, `[]`, `{"completion_tokens":7}`,
	`"a`, `"\x"`, `"a"}`, `01`, ` 1`, ``, `"a","error":"b"`, strings.Repeat("[", MaxDepth-2) + strings.Repeat("]", MaxDepth-2),
}

// checkStencil compares a stream with one that parses every event. It returns how many fitted the stencil.
func checkStencil(t *testing.T, lines []byte) (fitted int) {
	t.Helper()
	for _, api := range []*API{Chat, Completions, Responses, Messages} {
		quick, thorough := NewStream(&Request{API: api, Choices: 2}), NewStream(&Request{API: api, Choices: 2})
		for data := range bytes.SplitSeq(lines, []byte{'\n'}) {
			if quick.stencil.fits(data) {
				fitted++
			}
			thorough.stencil = stencil{}
			got, want := quick.Classify(Event{Data: data}), thorough.Classify(Event{Data: data})
			if got != want || quick.Usage() != thorough.Usage() || quick.Finished() != thorough.Finished() ||
				!slices.Equal(quick.TakeIssued(), thorough.TakeIssued()) {
				t.Fatalf("%s, at %s in\n%s\ngot kind %d and %+v, want %d and %+v", api.Name, data, lines, got, quick, want, thorough)
			}
		}
	}
	return fitted
}

// randomDeltas returns events of which each differs from the one before in one value, or is cut short.
func randomDeltas(random *rand.Rand) []byte {
	parts := strings.Split(deltaShapes[random.IntN(len(deltaShapes))], "@")
	values := make([]string, len(parts))
	for i := range len(parts) - 1 {
		values[i] = deltaValues[random.IntN(2)]
	}
	var lines []byte
	for range 12 {
		changed := random.IntN(len(parts))
		old := values[changed]
		values[changed] = deltaValues[random.IntN(len(deltaValues))]
		var data []byte
		for i, part := range parts {
			data = append(append(data, part...), values[i]...)
		}
		if !json.Valid(data) || random.IntN(2) == 0 {
			values[changed] = old
		}
		if random.IntN(10) == 0 {
			data = data[:random.IntN(len(data))]
		}
		lines = append(append(lines, data...), '\n')
	}
	return append(lines, `{"type":"content_block_stop"}`...)
}

func TestStencilChangesNoVerdict(t *testing.T) {
	random, fitted := rand.New(rand.NewPCG(7, 8)), 0
	for range 2500 {
		fitted += checkStencil(t, randomDeltas(random))
	}
	if fitted < 500 {
		t.Errorf("only %d events fitted a stencil", fitted)
	}
}

func FuzzStencil(f *testing.F) {
	random := rand.New(rand.NewPCG(9, 10))
	for range 24 {
		f.Add(randomDeltas(random))
	}
	f.Fuzz(func(t *testing.T, lines []byte) { checkStencil(t, lines) })
}

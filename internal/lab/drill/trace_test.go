package drill

import (
	"reflect"
	"strings"
	"testing"
	"time"
)

func TestReadTrace(t *testing.T) {
	for name, tc := range map[string]struct {
		text string
		want Trace
	}{
		"Azure, with a BOM and CRLF": {
			"\ufeff" + azureHeader + "\r\n2024-01-02 03:04:05.2500000,30,4\r\n\r\n2024-01-02 03:04:06.75+00:00,50,0\r\n",
			Trace{{PromptTokens: 30, OutputTokens: 4}, {At: 1500 * time.Millisecond, PromptTokens: 50, OutputTokens: 1}},
		},
		"Mooncake, out of order": {
			`{"timestamp":900,"input_length":7,"output_length":8}` + "\n" + `{"timestamp":400,"input_length":600,"output_length":2,"hash_ids":[3,4]}`,
			Trace{{PromptTokens: 600, OutputTokens: 2, Blocks: []uint64{3, 4}}, {At: 500 * time.Millisecond, PromptTokens: 7, OutputTokens: 8}},
		},
	} {
		got, err := ReadTrace("t", strings.NewReader(tc.text))
		if err != nil || !reflect.DeepEqual(got, tc.want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestBadTraceLinesAreNamed(t *testing.T) {
	const (
		csv  = azureHeader + "\n2024-01-02 03:04:05,1,1\n"
		json = `{"timestamp":0,"input_length":1,"output_length":1}` + "\n"
	)
	for text, message := range map[string]string{
		"":                                    "t: a trace needs at least two",
		json + json:                           "t: a trace needs at least two",
		"when,size\n":                         "t:1: expected the CSV header",
		csv + "soon,1,1":                      `t:3: TIMESTAMP is "soon"`,
		csv + "1,1\n\n1,1,1,1":                "t:5: 4 columns",
		csv + "2024-01-02 03:04:06,many,1":    `t:3: token counts are "many"`,
		csv + "2024-01-02 03:04:06,1,-2":      "t:3: the answer has -2 tokens",
		csv + "2024-01-02 03:04:06,9999999,1": "t:3: the prompt has 9999999 tokens",
		csv + "1970-01-01 00:00:00,1,1":       "t: the trace spans over 90 days",
		json + `{"timestamp":`:                "t:2: not a Mooncake request",
		json + `{"timestamp":5}`:              "t:2: timestamp, input_length and output_length",
		json + strings.Repeat("x", maxLine+1): "t:2: ",
	} {
		if _, err := ReadTrace("t", strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want %q", err, message)
		}
	}
}

func TestReplaySpeedsUpAndRepeats(t *testing.T) {
	next := Trace{{OutputTokens: 1}, {At: 4 * time.Second, OutputTokens: 2}}.replay(2)
	for i := range 5 {
		call := next()
		want(t, "time", call.At, time.Duration(i)*2*time.Second)
		want(t, "size", call.OutputTokens, 1+i%2)
	}
}

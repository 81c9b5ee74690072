package qualify

import (
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

func readPrompts(t *testing.T, api, file string) ([]Prompt, error) {
	t.Helper()
	config := configFor("http://127.0.0.1:1/v1", `,"apis":["chat","messages","responses","completions"]`, patient)
	return loadTarget(t, config, Choice{API: api}).ReadPrompts(strings.NewReader(file), 50)
}

func TestReadsFilesAsPeopleSaveThem(t *testing.T) {
	const (
		one = `{"model":"other","messages":[{"role":"user","content":"one"}],"max_tokens":7}`
		two = `{"messages":[{"role":"user","content":"two"}],"stream":false,"max_tokens":null}`
	)
	for name, file := range map[string]string{
		"clean":       one + "\n" + two + "\n",
		"windows":     "\uFEFF" + one + "\r\n\r\n  \r\n" + two,
		"joined":      "\uFEFF" + one + "\n\uFEFF" + two + "\n\n",
		"indented":    strings.ReplaceAll(one, ",", ",\n  ") + "\n" + two,
		"batch files": `{"custom_id":"a","url":"/v1/chat/completions","body":` + one + "}\n" + `{"custom_id":"b","params":` + two + "}",
	} {
		prompts, err := readPrompts(t, "chat", file)
		if err != nil || len(prompts) != 2 {
			t.Fatalf("%s: %d prompts, error %v", name, len(prompts), err)
		}
		for i, limit := range []int{7, 50} {
			if got := prompts[i].unseen(); got.Model != "chat" || !got.Stream || !got.WantsUsage || got.MaxOutput != limit {
				t.Errorf("%s: prompt %d is %s", name, i, got.Body())
			}
		}
	}
}

func TestAnUnseenPromptDiffersFromItsFirstWord(t *testing.T) {
	for _, c := range []struct{ api, body, opening string }{
		{"chat", `{"messages":[{"role":"system","content":"hi"},{"role":"user","content":"later"}]}`, "messages.0.content"},
		{"chat", `{"messages":[{"role":"user","content":[{"type":"image_url"},{"type":"text","text":"hi"}]}]}`, "messages.0.content.1.text"},
		{"messages", `{"messages":[{"role":"user","content":"later"}],"system":[{"type":"text","text":"hi"}]}`, "system.0.text"},
		{"responses", `{"input":"later","instructions":"hi"}`, "instructions"},
		{"responses", `{"input":[{"role":"user","content":[{"type":"input_text","text":"hi"}]}]}`, "input.0.content.0.text"},
		{"completions", `{"prompt":["hi"]}`, "prompt.0"},
	} {
		prompts, err := readPrompts(t, c.api, c.body)
		must(t, err)
		first, second := gjson.GetBytes(prompts[0].unseen().Body(), c.opening).Str, gjson.GetBytes(prompts[0].unseen().Body(), c.opening).Str
		if first == second || !strings.HasSuffix(first, " hi") {
			t.Errorf("%s: it opens with %q, then with %q", c.body, first, second)
		}
	}
}

func TestAFileThatCannotBeUsedNamesTheCause(t *testing.T) {
	const good = `{"messages":[{"role":"user","content":"private"}]}` + "\r\n"
	for file, want := range map[string]string{
		"\uFEFF\r\n":                     "holds no request",
		"\xff\xfe{\x00}\x00":             "save it as UTF-8",
		good + "\n" + good[:30]:          "line 3 is not a JSON object",
		"[" + good + "]":                 "line 1 is not a JSON object",
		good + `{"prompt":"private"}`:    "line 2: it has no text at messages.0.content",
		`{"Model":"a",` + good[1:]:       `line 1: The body has the key "Model"`,
		good + good + "private question": "line 3 is not a JSON object",
	} {
		if _, err := readPrompts(t, "chat", file); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "private") {
			t.Errorf("%q gives %v, want %q", file, err, want)
		}
	}
}

package wire_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// tokenPattern cuts text much as a tokenizer does: a space goes with the word after it, and long words are split.
var tokenPattern = regexp.MustCompile(` ?\p{Lu}?\p{Ll}{1,7}| ?\p{Lu}{1,3}|\pN{1,3}| ?[^\s\pL\pN]{1,3}|\s+|.`)

// judged returns what the client gets of a continuation, and whether it was taken for one.
func judged(t *testing.T, style, before, next string) (given string, joined bool) {
	request := streamedRequest(t, askHi+`]`)
	transcript, _ := firstPart(request, style, textChunk(before)).Continue(request, style)
	for _, token := range tokenPattern.FindAllString(next, -1) {
		given += recordAll(transcript, textChunk(token))
	}
	given += recordAll(transcript, `{"choices":[{"finish_reason":"stop"}]}`)
	if transcript.Strayed() && given != "" {
		t.Errorf("after %q, the client got %s of an answer that strayed", before, given)
	}
	return textOf(given), !transcript.Strayed()
}

func TestWhatCountsAsAContinuation(t *testing.T) {
	const always, ifKnown, never = "always", "if the target is known to continue", "never"
	const opening = "The capital of France is Paris, which lies on"
	const refrain = " row, row, row your boat, gently down the stream;"
	for _, c := range []struct{ before, next, want string }{
		{opening, " the Seine.", always},
		{opening + " the", " Seine.", always},
		{opening + " the Se", "ine.", always},
		{opening + " the Seine", ". The capital of Spain is Madrid.", always},
		{opening + " the Seine.\n\n", "\n\nThe capital of Spain is Madrid.", always},
		{refrain + refrain, refrain, always},
		{"1, 2, 3", ", 4, 5", always},
		{"```go\nfmt.", "Println(x)", always},

		{"```go\nvar name", "Length int", ifKnown},
		{opening + " the Seine (", "Sequana in Latin)", ifKnown},
		{"la la la la la la", " la la la la la la la la la la la", ifKnown},
		{"法国的首都是", "巴黎。", ifKnown},
		{"The river there is really", " really wide.", ifKnown},
		{opening + " the Seine.", "", ifKnown},

		{opening, opening + " the Seine.", never},
		{opening, "\n\n" + opening + " the Seine.", never},
		{" alpha bravo charlie delta", " alpha bravo charlie", never},
		{"```", "```go\nfunc", never},
		{" alpha", " alpha bravo", never},
		{" alpha bravo charlie delta", " alpha", never},
		{"法国的首都是巴黎，它位于", "法国的首都是巴黎，它", never},
		{opening, "Paris is the capital of France.", never},
		{opening, "Sure! It is Paris.", never},
		{opening + " the Seine.\n\n", "Certainly, it is Paris.", never},
		{opening, "## The capital", never},
		{opening, "**Paris** is the capital.", never},
		{opening, "...the Seine.", never},
		{opening, " which lies on the Seine.", never},
	} {
		for style, want := range map[string]bool{wire.ResumePrefill: c.want != never, wire.ResumeAuto: c.want == always} {
			given, joined := judged(t, style, c.before, c.next)
			if joined != want || joined && c.before+given != strings.TrimRight(c.before, "\n")+c.next {
				t.Errorf("with %s, %q and then %q: joined is %t, and the client gets %q; it is a continuation %s", style, c.before, c.next, joined, given, c.want)
			}
		}
	}
}

// The project's own manual stands in for answers: it has prose, tables and code.
func TestSeamsInRealText(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	var passages [][]string
	for _, page := range pages {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, section := range regexp.MustCompile(`(?m)^#+ .*\n\n`).Split(string(text), -1) {
			if tokens := tokenPattern.FindAllString(section, 200); len(tokens) == 200 {
				passages = append(passages, tokens)
			}
		}
	}
	for _, style := range []string{wire.ResumePrefill, wire.ResumeAuto} {
		cuts, refused, restarts := 0, 0, 0
		for i, tokens := range passages {
			for cut := 1 + i%7; cut < 160; cut += 7 {
				before := strings.Join(tokens[:cut], "")
				rest := strings.Join(tokens[:cut+40], "")[len(strings.TrimRight(before, " \t\n")):]
				cuts++
				if _, joined := judged(t, style, before, rest); !joined {
					refused++
				}
				if _, joined := judged(t, style, before, strings.Join(tokens[:40], "")); joined {
					restarts++
				}
			}
		}
		t.Logf("%s: of %d cuts, %d true continuations were refused and %d restarts taken", style, cuts, refused, restarts)
		if cuts < 500 || refused > cuts/50 || restarts > 0 {
			t.Error("want at most 2% refused, and no restart taken")
		}
	}
}

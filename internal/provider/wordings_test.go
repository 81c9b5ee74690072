package provider

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryWordingCanMatchAndNoQuotedTextBlamesATarget(t *testing.T) {
	all := slices.Clone(wordings)
	for _, p := range providers {
		all = append(all, p.wordings...)
	}
	for _, w := range all {
		words := strings.Join(slices.Concat(w.names, w.opens, w.holds), " | ")
		if words != strings.ToLower(words) || !slices.Contains(precedence, w.cause) {
			t.Errorf("%s can never match: %s", w.cause, words)
		}
		if len(w.holds) > 0 && !w.cause.BlamesRequest() {
			t.Errorf("a prompt that an error quotes could cause %s: %q", w.cause, w.holds)
		}
	}
}

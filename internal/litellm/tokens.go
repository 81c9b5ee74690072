package litellm

import (
	"regexp"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
)

var (
	// wholeVariable is LiteLLM's way to name a variable, and shellVariable that of a config that goes through envsubst.
	wholeVariable = regexp.MustCompile(`^os\.environ/(\w+)$`)
	shellVariable = regexp.MustCompile(`\$\{(\w+)\}`)
	placeholder   = regexp.MustCompile(`\{env\.(\w+)\}`)
)

// withPlaceholders writes a value's variables in Caddy's way.
func withPlaceholders(text string) string {
	return shellVariable.ReplaceAllString(wholeVariable.ReplaceAllString(text, "{env.$1}"), "{env.$1}")
}

// variableIn names the first variable that a value reads, if any.
func variableIn(text string) string {
	if match := placeholder.FindStringSubmatch(withPlaceholders(text)); match != nil {
		return match[1]
	}
	return ""
}

func env(name string) string { return "{env." + name + "}" }

// quote gives the one Caddyfile token that means the text, whose placeholders stay placeholders.
func quote(text string) (token string, ok bool) {
	bare := placeholder.ReplaceAllString(text, "x")
	quoted, err := embedded.Quote(strings.ReplaceAll(bare, "@", "x"))
	switch {
	case err != nil:
		return "", false
	case strings.HasPrefix(quoted, "`"):
		return "`" + text + "`", true
	}
	return text, true
}

// expanded reads a value that may name variables.
func (r *reader) expanded(v value) string {
	text := withPlaceholders(r.text(v))
	if _, ok := quote(text); !ok && text != "" {
		r.failf(v, "holds a brace, a backtick or a control character, which a Caddyfile cannot carry; put the value in a variable, and write os.environ/NAME")
		return ""
	}
	return text
}

// lines is the inside of a Caddyfile's block.
type lines string

// add writes an option. Its words must be fit for quote.
func (l *lines) add(words ...string) { l.addBlock("", words...) }

// addIf writes an option whose value is set.
func (l *lines) addIf(option, value string) {
	if value != "" {
		l.add(option, value)
	}
}

// addBlock writes an option, and its block unless that is empty.
func (l *lines) addBlock(block lines, words ...string) {
	tokens := make([]string, len(words))
	for i, word := range words {
		tokens[i], _ = quote(word)
	}
	*l += lines(strings.Join(tokens, " "))
	if block != "" {
		*l += " {\n" + block + "}"
	}
	*l += "\n"
}

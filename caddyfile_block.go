package llmfailover

import (
	"cmp"
	"fmt"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// The parsers check only a Caddyfile's shape. The config package judges the
// values, and config.Lines leads from its verdict back to the line.

// statement is one Caddyfile line, with its block if it has one.
type statement struct {
	name     string
	args     []string
	hasBlock bool
	block    []statement
	// tokens holds all of it, from the name to the closing brace.
	tokens []caddyfile.Token
}

// readStatement reads the statement that starts at the dispenser's current token.
func readStatement(d *caddyfile.Dispenser) (statement, error) {
	s := statement{name: d.Val(), tokens: []caddyfile.Token{d.Token()}}
	for d.NextArg() {
		if d.ValRaw() == "}" {
			return s, d.Err("a closing brace needs a line of its own; move it down")
		}
		s.args = append(s.args, d.Val())
		s.tokens = append(s.tokens, d.Token())
	}
	if !d.Next() {
		return s, nil
	}
	if d.ValRaw() != "{" {
		d.Prev()
		return s, nil
	}
	s.hasBlock = true
	s.tokens = append(s.tokens, d.Token())
	for d.Next() && d.ValRaw() != "}" {
		inner, err := readStatement(d)
		if err != nil {
			return s, err
		}
		s.block = append(s.block, inner)
		s.tokens = append(s.tokens, inner.tokens...)
	}
	s.tokens = append(s.tokens, d.Token())
	if d.NextArg() {
		return s, d.Err("a closing brace needs a line of its own; move what follows it down")
	}
	return s, nil
}

func (s statement) is(o blockOption) bool { return s.name == o.name() }

func (s statement) errorf(format string, args ...any) error {
	return config.ErrorAt(s.tokens[0], fmt.Errorf(format, args...))
}

// blockOption is one kind of statement that a block accepts.
type blockOption struct {
	// usage is the name and its arguments, as in "model NAME [THEIRS]". It sets
	// how many there may be: [X] is optional, and X... repeats.
	usage string
	// field is the JSON field, where it differs from the name.
	field string
	// repeats allows it more than once, and nests allows it a block.
	repeats, nests bool
	// private keeps its arguments out of messages.
	private bool
	// parse is nil for an option that another parser reads.
	parse func(s statement, at place) error
}

func (o blockOption) name() string { return strings.Fields(o.usage)[0] }

// checkShape compares a statement with the option's usage.
func (o blockOption) checkShape(s statement) error {
	words := strings.Fields(o.usage)[1:]
	least, most := len(words)-strings.Count(o.usage, "["), len(words)
	if strings.Contains(o.usage, "...") {
		most = math.MaxInt
	}
	opensBlock := func(arg string) bool { return strings.HasPrefix(arg, "{") && !strings.Contains(arg, "}") }
	switch {
	case o.nests && slices.ContainsFunc(s.args, opensBlock):
		return s.errorf("%s has a block on one line; end the line with {, and give each option and the } a line of its own", s.name)
	case len(s.args) < least:
		return s.errorf("%s lacks an argument; write: %s", s.name, o.usage)
	case len(s.args) > most && most == 0 && !o.nests:
		return s.errorf("%s takes no arguments; write it alone, or remove the line", s.name)
	case len(s.args) > most && most == 0:
		return s.errorf("%s takes no arguments; put its options in a block, one to a line", s.name)
	case len(s.args) > most && o.private:
		return s.errorf("%s has too many arguments; put quotes around a value with spaces, and write: %s", s.name, o.usage)
	case len(s.args) > most:
		return s.errorf("%s has the extra argument %q; write: %s", s.name, s.args[most], o.usage)
	case s.hasBlock && !o.nests:
		return s.errorf("%s takes no block; write: %s", s.name, o.usage)
	}
	return nil
}

// place is where in the JSON a statement's values go.
type place struct {
	lines config.Lines
	path  string
}

// mark moves to a member of the JSON, and records the statement as its source.
func (p place) mark(s statement, member string) place {
	p.path = path.Join(p.path, member)
	p.lines[p.path] = s.tokens[0]
	return p
}

func (p place) markIndex(s statement, i int) place { return p.mark(s, strconv.Itoa(i)) }

// parseBlock hands each statement in a block to its option.
func parseBlock(parent statement, at place, options []blockOption) error {
	seen := make(map[string]statement)
	for _, s := range parent.block {
		i := slices.IndexFunc(options, s.is)
		if i < 0 {
			return unknownOption(s, parent, options)
		}
		option := options[i]
		if first, ok := seen[s.name]; ok && !option.repeats {
			return s.errorf("%s is already set on line %d; keep one", s.name, first.tokens[0].Line)
		}
		seen[s.name] = s
		if err := option.checkShape(s); err != nil {
			return err
		}
		if option.parse == nil {
			continue
		}
		if err := option.parse(s, at.mark(s, cmp.Or(option.field, s.name))); err != nil {
			return err
		}
	}
	return nil
}

func unknownOption(s, parent statement, options []blockOption) error {
	var known []string
	for _, option := range options {
		known = append(known, option.name())
	}
	// What follows these signs may be a key, as in api_key=sk-123.
	shown := s.name
	if end := strings.IndexAny(shown, "=:"); end >= 0 {
		shown = shown[:end+1]
	}
	return s.errorf("%s has no option %q; use one of: %s", parent.name, shown, strings.Join(known, ", "))
}

// addEntry fills one key of a map, and refuses to fill it twice.
func addEntry[M ~map[string]V, V any](entries *M, key string, s statement, at place, build func(place) (V, error)) error {
	if _, ok := (*entries)[key]; ok {
		return s.errorf("%s %s is already set on line %d; keep one", s.name, key, at.lines[path.Join(at.path, key)].Line)
	}
	value, err := build(at.mark(s, key))
	if err != nil {
		return err
	}
	if *entries == nil {
		*entries = make(M)
	}
	(*entries)[key] = value
	return nil
}

func setText[T ~string](field *T) func(statement, place) error {
	return func(s statement, _ place) error {
		// JSON would take an empty value for an absent one.
		if s.args[0] == "" {
			return s.errorf("%s is empty; give it a value, or remove the line", s.name)
		}
		*field = T(s.args[0])
		return nil
	}
}

func setFlag(field *bool) func(statement, place) error {
	return func(statement, place) error {
		*field = true
		return nil
	}
}

func setWords(field *[]string) func(statement, place) error {
	return func(s statement, _ place) error {
		*field = s.args
		return nil
	}
}

func appendWords(field *[]string) func(statement, place) error {
	return func(s statement, at place) error {
		for _, word := range s.args {
			at.markIndex(s, len(*field))
			*field = append(*field, word)
		}
		return nil
	}
}

// setPair stores "NAME KEY VALUE" in a map.
func setPair[M ~map[string]V, V ~string](field *M, normalize func(string) string) func(statement, place) error {
	return func(s statement, at place) error {
		return addEntry(field, normalize(s.args[0]), s, at, func(place) (V, error) { return V(s.args[1]), nil })
	}
}

func setInt(field *int) func(statement, place) error {
	return func(s statement, _ place) (err error) {
		if *field, err = strconv.Atoi(s.args[0]); err != nil {
			return s.errorf("%s is %q; use a whole number, in digits only", s.name, s.args[0])
		}
		return nil
	}
}

func setOptionalInt(field **int) func(statement, place) error {
	return func(s statement, at place) error {
		*field = new(int)
		return setInt(*field)(s, at)
	}
}

package litellm

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// value is one YAML value, with its name and place. The zero value stands for one that is not set.
type value struct {
	node *yaml.Node
	name string
	at   place
}

// place is a line of the config, or of a file that it includes.
type place struct {
	file string // empty for the config itself
	line int
}

func (p place) String() string {
	if p.file == "" {
		return fmt.Sprintf("line %d", p.line)
	}
	return fmt.Sprintf("line %d of %s", p.line, p.file)
}

func (v value) isSet() bool { return v.node != nil && v.node.ShortTag() != "!!null" }

func (v value) is(kind yaml.Kind) bool { return v.isSet() && v.node.Kind == kind }

// or gives v if it is set, and otherwise the other.
func (v value) or(other value) value {
	if v.isSet() {
		return v
	}
	return other
}

// mapping remembers which of its settings were taken, so that the rest can be listed.
type mapping struct {
	values []value
	taken  map[string]bool
}

// peek finds a setting, and leaves it to be listed as not carried over.
func (m *mapping) peek(name string) value {
	if i := slices.IndexFunc(m.values, func(v value) bool { return v.name == name }); i >= 0 {
		return m.values[i]
	}
	return value{}
}

// take finds a setting that the caller carries over.
func (m *mapping) take(name string) value {
	m.taken[name] = true
	return m.peek(name)
}

// takeAll is for a mapping whose keys are the user's own names, or that is left out as a whole.
func (m *mapping) takeAll() []value {
	for _, v := range m.values {
		m.taken[v.name] = true
	}
	return m.values
}

// reader reads values of the types that LiteLLM expects. It keeps the first mistake, and gives zero values for a wrong type.
type reader struct {
	opened []*mapping
	err    error
}

// failf never shows the value, which may be a key.
func (r *reader) failf(v value, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s: %s %s", v.at, v.name, fmt.Sprintf(format, args...))
	}
}

func (v value) child(name string, line int, node *yaml.Node) value {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	return value{node, name, place{v.at.file, line}}
}

func (r *reader) mapping(v value) *mapping {
	m := &mapping{taken: map[string]bool{}}
	if v.is(yaml.MappingNode) {
		m.add(v, map[*yaml.Node]bool{})
		slices.SortStableFunc(m.values, func(a, b value) int { return a.at.line - b.at.line })
	} else if v.isSet() {
		r.failf(v, "must hold settings, each as NAME: VALUE; check its indentation")
	}
	r.opened = append(r.opened, m)
	return m
}

// add reads a mapping as LiteLLM's parser does: the last of a repeated key wins, and a key wins over those merged in with <<.
func (m *mapping) add(v value, seen map[*yaml.Node]bool) {
	if !v.is(yaml.MappingNode) || seen[v.node] {
		return
	}
	seen[v.node] = true
	var merged []value
	for i := len(v.node.Content) - 2; i >= 0; i -= 2 {
		key := v.node.Content[i]
		child := v.child(key.Value, key.Line, v.node.Content[i+1])
		switch {
		case key.ShortTag() == "!!merge":
			merged = append(merged, child.items()...)
		case m.peek(key.Value).node == nil:
			m.values = append(m.values, child)
		}
	}
	for _, base := range merged {
		m.add(base, seen)
	}
}

// items gives the members of a list. Any other value is a list of one.
func (v value) items() (items []value) {
	switch {
	case !v.isSet():
		return nil
	case !v.is(yaml.SequenceNode):
		return []value{v}
	}
	for _, node := range v.node.Content {
		if item := v.child("an entry of "+v.name, node.Line, node); item.isSet() {
			items = append(items, item)
		}
	}
	return items
}

func (r *reader) text(v value) string {
	if v.is(yaml.ScalarNode) {
		return strings.TrimSpace(v.node.Value)
	}
	if v.isSet() {
		r.failf(v, "must be one value, not a list or a block")
	}
	return ""
}

// mostCount is the largest count that a Caddyfile takes.
const mostCount = 1e9

// number reports false for a value that is not set, or that comes from the environment.
func (r *reader) number(v value) (n float64, known bool) {
	text := r.text(v)
	if text == "" || variableIn(text) != "" {
		return 0, false
	}
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	if err != nil || n < 0 || math.IsNaN(n) || math.IsInf(n, 0) {
		r.failf(v, "is %.40q; write a number of 0 or more, in digits, such as 1200 or 0.5", text)
		return 0, false
	}
	return n, true
}

// takeNumber leaves a setting that comes from the environment to be listed as not carried over.
func (r *reader) takeNumber(m *mapping, name string) (n float64, known bool) {
	if n, known = r.number(m.peek(name)); known {
		m.take(name)
	}
	return n, known
}

// untaken lists the settings that nothing has carried over, less the empty ones and those that only define an anchor.
func (r *reader) untaken() (values []value) {
	for _, m := range r.opened {
		for _, v := range m.values {
			isBlock := v.isSet() && !v.is(yaml.ScalarNode)
			if !m.taken[v.name] && v.isSet() && (!isBlock || len(v.node.Content) > 0) && (v.node.Anchor == "" || m != r.opened[0]) {
				values = append(values, v)
			}
		}
	}
	return values
}

package config

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/dustin/go-humanize"
)

// checker stands at one setting. It keeps the first mistake and carries on
// with harmless values, so that callers need not test each step.
type checker struct {
	*findings
	// subject starts each message, as in "target own: ".
	subject string
	path    string
	// field is the setting's name in messages.
	field string
}

type findings struct {
	// live is false when the environment and files must not be read.
	live bool
	err  error
}

func newChecker(live bool) checker { return checker{findings: &findings{live: live}} }

// at moves to a field.
func (c checker) at(field string) checker {
	c.field = field
	return c.key(field)
}

// key moves to a member of an object, keeping the field's name.
func (c checker) key(key string) checker {
	c.path = path.Join(c.path, key)
	return c
}

func (c checker) index(i int) checker { return c.key(strconv.Itoa(i)) }

// called renames the setting in messages.
func (c checker) called(field string) checker {
	c.field = field
	return c
}

func (c checker) about(kind, name string) checker {
	c.subject += kind + " " + name + ": "
	return c
}

func (c checker) failf(format string, args ...any) {
	if c.err == nil {
		c.err = &mistake{path: c.path, message: c.subject + fmt.Sprintf(format, args...)}
	}
}

var plainName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]*$`)

// name checks a word that shows in headers, metrics and admin paths.
func (c checker) name(name string) string {
	if !plainName.MatchString(name) && c.literal(name) {
		c.failf("%s is %q; use only letters, digits, '.', '_' and '-', and start with a letter or digit", c.field, name)
	}
	return name
}

func (c checker) optionalName(name string) string {
	if name == "" {
		return ""
	}
	return c.name(name)
}

// literal refuses a placeholder where it would be taken as plain text.
func (c checker) literal(text string) bool {
	if strings.ContainsAny(text, "{}") {
		c.failf("%s is %q, but placeholders do not work here; write the value, or {$NAME} in a Caddyfile", c.field, text)
		return false
	}
	return true
}

func (c checker) oneOf(value, fallback string, known ...string) string {
	if value == "" || !among(c, value, known) {
		return fallback
	}
	return value
}

// choose is oneOf for a named type. The first choice is the default.
func choose[T ~string](c checker, value string, choices ...T) T {
	if value == "" || !among(c, value, choices) {
		return choices[0]
	}
	return T(value)
}

// required is choose for a setting that has no default.
func required[T ~string](c checker, value string, choices ...T) T {
	among(c, value, choices)
	return T(value)
}

// among fails the check unless the value is one of the known words.
func among[T ~string](c checker, value string, known []T) bool {
	if slices.Contains(known, T(value)) {
		return true
	}
	words := make([]string, len(known))
	for i, word := range known {
		words[i] = string(word)
	}
	c.failf("%s is %q; use one of: %s", c.field, value, strings.Join(words, ", "))
	return false
}

// someOf checks a list of known words. The result is never empty unless fallback is.
func (c checker) someOf(values, fallback, known []string) []string {
	if values == nil {
		return slices.Clone(fallback)
	}
	if len(values) == 0 {
		c.failf("%s is empty; leave it out, or list some of: %s", c.field, strings.Join(known, ", "))
	}
	for i, value := range values {
		if !slices.Contains(known, value) {
			c.failf("%s has %q; use some of: %s", c.field, value, strings.Join(known, ", "))
		} else if slices.Contains(values[:i], value) {
			c.failf("%s has %s twice; remove one", c.field, value)
		}
	}
	return slices.Clone(values)
}

// maxCount keeps sums and products of counts far from overflow.
const maxCount = 1_000_000_000

func (c checker) count(value *int, fallback int) int {
	if value == nil {
		return fallback
	}
	if *value < 1 || *value > maxCount {
		c.failf("%s is %d; use a number from 1 to %d, or leave it out", c.field, *value, maxCount)
	}
	return *value
}

// maxDuration keeps doubled and multiplied times far from overflow.
const maxDuration = 365 * 24 * time.Hour

// duration accepts zero.
func (c checker) duration(text Duration, fallback time.Duration) time.Duration {
	if text == "" {
		return fallback
	}
	d, err := caddy.ParseDuration(string(text))
	switch {
	case err != nil && decimal.MatchString(string(text)):
		c.failf("%[1]s is %[2]s, which has no unit; write %[2]sms or %[2]ss", c.field, text)
	case err != nil:
		c.failf("%s is %q; use a duration such as 800ms, 30s or 5m", c.field, text)
	case d < 0:
		c.failf("%s is %s; use a duration that is not negative", c.field, text)
	case d > maxDuration:
		c.failf("%s is %s; use at most 365d", c.field, text)
	}
	return d
}

func (c checker) positiveDuration(text Duration, fallback time.Duration) time.Duration {
	d := c.duration(text, fallback)
	if d == 0 {
		c.failf("%s is %q; use a duration above zero, such as 800ms or 30s", c.field, text)
	}
	return d
}

var decimal = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)$`)

func parseDecimal(text string) (float64, bool) {
	value, err := strconv.ParseFloat(text, 64)
	return value, err == nil && decimal.MatchString(text)
}

func (c checker) share(text Share, fallback float64) float64 {
	if text == "" {
		return fallback
	}
	number, isPercent := strings.CutSuffix(string(text), "%")
	value, ok := parseDecimal(number)
	if isPercent {
		value /= 100
	}
	if !ok || value <= 0 || value > 1 {
		c.failf("%s is %q; use a share above 0%% and up to 100%%, such as 80%%", c.field, text)
	}
	return value
}

// No request fits in less than minSize. One body is held in memory whole, and a total covers many.
const minSize, maxBodySize, maxTotalSize = 64, 1 << 30, 1 << 40

func (c checker) size(text Size, fallback int64, most uint64) int64 {
	if text == "" {
		return fallback
	}
	// The parser drops commas, which would read 1,5MB as 15MB.
	bytes, err := humanize.ParseBytes(string(text))
	if err != nil || strings.Contains(string(text), ",") || bytes < minSize || bytes > most {
		c.failf("%s is %q; use a size from 64B to %s, such as 32MiB", c.field, text, strings.Replace(humanize.IBytes(most), ".0 ", "", 1))
		return fallback
	}
	return int64(bytes)
}

package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/net/http/httpguts"
)

// Secret is a configured value that may come from {env.X} and {file.X}.
type Secret struct{ pieces []*piece }

// Source is the same for secrets that will always have the same value. It is as secret as they are.
func (s *Secret) Source() (source []string) {
	for _, p := range s.pieces {
		if p.file != "" {
			source = append(source, "file", p.file)
		} else {
			source = append(source, "text", p.lastGood.Load().text)
		}
	}
	return source
}

// piece is one stretch of a secret. Without a file, it never changes.
type piece struct {
	file     string
	lastGood atomic.Pointer[reading]
	// problem is nil unless the latest reading of the file failed.
	problem atomic.Pointer[error]
	reread  pace
}

type reading struct {
	text string
	at   time.Time
}

// revokeAfter is how long a file may give no key before its last one is revoked. It spares a file that is rewritten in place.
const revokeAfter = 5 * time.Second

// rereadInterval keeps the disk off the path of nearly every request.
const rereadInterval = time.Second

// pace lets one caller through in each rereadInterval, and makes nobody wait.
type pace struct{ last atomic.Pointer[time.Time] }

func (p *pace) start() {
	now := time.Now()
	p.last.Store(&now)
}

// due needs start to have been called.
func (p *pace) due() bool {
	last := p.last.Load()
	if time.Since(*last) < rereadInterval {
		return false
	}
	now := time.Now()
	return p.last.CompareAndSwap(last, &now)
}

// NewSecret reads the placeholders in a value. Its errors never show the value.
func NewSecret(written string) (*Secret, error) {
	parts, err := parseTemplate(written)
	if err != nil {
		return nil, fmt.Errorf("the value %w", err)
	}
	return parts.load()
}

// Value returns the current value, rereading any files at most once a second.
// One that is missing, empty or unfit for a header, as during a rotation, gives
// its last good content. It is safe for concurrent use.
func (s *Secret) Value() string {
	var value string
	for _, p := range s.pieces {
		value += p.current()
	}
	return value
}

// unlessRevoked is Value, but fails once one of the files has given nothing good for revokeAfter.
func (s *Secret) unlessRevoked() (string, error) {
	value := s.Value()
	for _, p := range s.pieces {
		if problem := p.problem.Load(); problem != nil && time.Since(p.lastGood.Load().at) >= revokeAfter {
			return "", fmt.Errorf("{file.%s} %w", p.file, *problem)
		}
	}
	return value, nil
}

func (s *Secret) rotates() bool {
	return slices.ContainsFunc(s.pieces, func(p *piece) bool { return p.file != "" })
}

// String keeps the value out of logs.
func (*Secret) String() string { return "[secret]" }

func (p *piece) current() string {
	if p.file != "" && p.reread.due() {
		if text, err := readSecretFile(p.file); err != nil {
			p.problem.Store(&err)
		} else {
			p.lastGood.Store(&reading{text, time.Now()})
			p.problem.Store(nil)
		}
	}
	return p.lastGood.Load().text
}

// template is a value as written. It has one part unless it has placeholders.
type template []part

type part struct {
	kind partKind
	// text is the literal text, the variable's name or the file's path.
	text string
}

type partKind string

const fromText, fromEnv, fromFile partKind = "", "env", "file"

var (
	placeholder = regexp.MustCompile(`\{(env|file)\.([^{}]+)\}`)
	// strayPlaceholder leaves JSON alone, which some gateways take in a header.
	strayPlaceholder = regexp.MustCompile(`\{[$A-Za-z]|(^| )\$[A-Z_][A-Z0-9_]*$`)
)

// parseTemplate's errors continue a sentence that starts with the setting's name.
func parseTemplate(written string) (template, error) {
	var parts template
	rest := 0
	for _, at := range placeholder.FindAllStringSubmatchIndex(written, -1) {
		parts = append(parts,
			part{fromText, written[rest:at[0]]},
			part{partKind(written[at[2]:at[3]]), written[at[4]:at[5]]})
		rest = at[1]
	}
	parts = append(parts, part{fromText, written[rest:]})
	for _, p := range parts {
		switch {
		case p.kind != fromText:
		case strayPlaceholder.MatchString(p.text):
			return nil, errors.New("has a placeholder that does not work here; write {env.NAME} or {file.PATH}")
		case !httpguts.ValidHeaderFieldValue(p.text):
			return nil, errors.New("has a line break or another control character; remove it")
		}
	}
	return parts, nil
}

func (t template) load() (*Secret, error) {
	secret := new(Secret)
	for _, p := range t {
		loaded, text := new(piece), p.text
		var err error
		switch p.kind {
		case fromEnv:
			text, err = readSecretVariable(p.text)
		case fromFile:
			loaded.file = p.text
			loaded.reread.start()
			text, err = readSecretFile(p.text)
		case fromText:
		}
		if err != nil {
			return nil, fmt.Errorf("{%s.%s} %w", p.kind, p.text, err)
		}
		loaded.lastGood.Store(&reading{text, time.Now()})
		secret.pieces = append(secret.pieces, loaded)
	}
	return secret, nil
}

func readSecretVariable(name string) (string, error) {
	text := os.Getenv(name)
	if strings.TrimSpace(text) == "" {
		return "", fmt.Errorf("is unset or empty; set %s in the environment of the Caddy server", name)
	}
	return cleanSecret(text)
}

// maxSecretFile is above what servers accept in a header.
const maxSecretFile = 64 << 10

func readSecretFile(path string) (string, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil: // ReadFile says why
	case !info.Mode().IsRegular():
		// Opening a pipe would block the request.
		return "", errors.New("is not a regular file; name the file that holds the value")
	case info.Size() > maxSecretFile:
		return "", errors.New("is over 64KiB; name a file that holds only the value")
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot be read (%w); check the path, and that the Caddy server may read it", err)
	}
	return cleanSecret(string(content))
}

func cleanSecret(text string) (string, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
	switch {
	case text == "":
		return "", errors.New("is empty; put the value in it")
	case !httpguts.ValidHeaderFieldValue(text):
		return "", errors.New("has several lines or a control character; keep only the value, as one line of UTF-8")
	}
	return text, nil
}

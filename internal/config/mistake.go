package config

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"sync/atomic"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
)

// mistake is an error in one setting.
type mistake struct {
	// path is the setting's place in the JSON, such as "targets/own/weight".
	path    string
	message string
}

func (m *mistake) Error() string { return m.message }

// Lines maps a setting's JSON path to the Caddyfile line that set it.
type Lines map[string]caddyfile.Token

// Locate adds to an error of this package the line of the setting at fault,
// or else of the nearest block around it. Other errors, and nil, pass through.
func (l Lines) Locate(err error) error {
	var m *mistake
	if !errors.As(err, &m) {
		return err
	}
	for at := path.Clean(m.path); ; at = path.Dir(at) {
		if token, ok := l[at]; ok {
			return ErrorAt(token, err)
		}
		if at == path.Dir(at) {
			return err
		}
	}
}

// ErrorAt adds a token's file and line to an error, in Caddy's own form.
func ErrorAt(token caddyfile.Token, err error) error {
	d := caddyfile.NewDispenser([]caddyfile.Token{token})
	d.Next()
	return d.WrapErr(err)
}

type adaptation struct {
	fingerprint [sha256.Size]byte
	lines       Lines
}

// lastAdapted bridges the adapter and Resolve, between which Caddy passes only JSON.
var lastAdapted atomic.Pointer[adaptation]

// Remember lets a later Resolve of the same options, in this process, name Caddyfile lines.
func Remember(o *Options, lines Lines) {
	if fingerprint, ok := o.fingerprint(); ok {
		lastAdapted.Store(&adaptation{fingerprint, lines})
	}
}

// rememberedLines returns nil unless these are the options adapted last.
func (o *Options) rememberedLines() Lines {
	last := lastAdapted.Load()
	if fingerprint, ok := o.fingerprint(); !ok || last == nil || last.fingerprint != fingerprint {
		return nil
	}
	return last.lines
}

func (o *Options) fingerprint() (sum [sha256.Size]byte, ok bool) {
	// Transports hold raw JSON, whose keys Caddy reorders on the way.
	stable := *o
	stable.Targets = maps.Clone(o.Targets)
	for name, target := range stable.Targets {
		target.Transport = nil
		stable.Targets[name] = target
	}
	encoded, err := json.Marshal(stable)
	return sha256.Sum256(encoded), err == nil
}

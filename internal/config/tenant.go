package config

import (
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

// Tenant is one caller and what it may do.
type Tenant struct {
	Name         string
	Keys         []*Secret
	Requirements []admission.Requirement
	// Classes and Models are nil when all are allowed. Models may hold patterns.
	Classes, Models []string
}

// AllowsClass reports whether the tenant may send requests of a class.
func (t *Tenant) AllowsClass(name string) bool {
	return t.Classes == nil || slices.Contains(t.Classes, name)
}

// AllowsModel reports whether the tenant may ask for a model, by the name that clients send.
func (t *Tenant) AllowsModel(name string) bool {
	return t.Models == nil || slices.ContainsFunc(t.Models, func(pattern string) bool { return covers(pattern, name) })
}

// covers reports whether pattern matches a name, or every name that another pattern matches.
func covers(pattern, name string) bool {
	if prefix, ok := strings.CutSuffix(pattern, "*"); ok {
		return strings.HasPrefix(name, prefix)
	}
	return pattern == name
}

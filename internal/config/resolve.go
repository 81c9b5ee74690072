package config

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const defaultMaxBody = 32 << 20

// Resolve checks the options and applies defaults and presets. It reads the
// environment and key files, and leaves the options as they are.
func (o *Options) Resolve() (*Resolved, error) {
	resolved, err := o.resolve(newChecker(true))
	if err != nil {
		return nil, o.rememberedLines().Locate(err)
	}
	return resolved, nil
}

// Outline is Resolve without the environment and files, which may differ where
// a Caddyfile is adapted. Its result is fit only for Route.Check.
func (o *Options) Outline() (*Resolved, error) { return o.resolve(newChecker(false)) }

func (o *Options) resolve(c checker) (*Resolved, error) {
	r := &Resolved{
		Policy:    admission.Policy{LocalRegion: c.at("local_region").optionalName(o.LocalRegion)},
		MaxBody:   c.at("max_body").size(o.MaxBody, defaultMaxBody),
		Endpoints: make(map[string]*Endpoint),
		Classes:   make(map[string]ClassRules),
	}
	r.Store = Store{File: filepath.Join(caddy.AppDataDir(), "llm_failover", "store.db")}
	r.Jobs = Jobs{MaxCount: 10_000, MaxBytes: 1 << 30, Keep: 24 * time.Hour, Workers: 16}
	r.PinTTL, r.MaxMemory = 720*time.Hour, max(1<<30, 2*r.MaxBody)
	o.resolveTargets(c, r)
	o.resolveClasses(c, r)
	if c.err != nil {
		return nil, c.err
	}
	return r, nil
}

func (o *Options) resolveTargets(c checker, r *Resolved) {
	probe := o.Probe.over(c.at("probe"), defaultProbing)
	if len(o.Targets) == 0 {
		c.failf("there are no targets; add one with a base URL and a model")
	}
	for _, name := range sortedKeys(o.Targets) {
		at := c.at("targets").key(name)
		at.called("a target's name").name(name)
		target, endpoint := o.Targets[name].resolve(at.about("target", name), name, o.LocalRegion, probe)
		r.Policy.Targets = append(r.Policy.Targets, target)
		r.Endpoints[name] = endpoint
		for _, model := range target.Models {
			r.Models = append(r.Models, model.Pattern)
		}
	}
	slices.Sort(r.Models)
	r.Models = slices.Compact(r.Models)
}

func (o *Options) resolveClasses(c checker, r *Resolved) {
	hysteresis := o.Hysteresis.over(c.at("hysteresis"), defaultHysteresis)
	classes := Classes{DefaultClass: {}}
	maps.Copy(classes, o.Classes)
	for _, name := range sortedKeys(classes) {
		at := c.at("classes").key(name)
		at.called("a class's name").name(name)
		class, rules := classes[name].resolve(at.about("class", name), name, hysteresis)
		r.Policy.Classes = append(r.Policy.Classes, class)
		r.Classes[name] = rules
	}
}

package config

import (
	"cmp"
	"maps"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const defaultMaxBody, defaultMaxMemory = 32 << 20, 1 << 30

// Each target is watched all the time, and each request judges every target of its model.
const mostTargets, mostClasses, mostTargetModels = 1000, 200, 50_000

// Resolve checks the options and applies defaults and presets. It reads the
// environment and key files, and leaves the options as they are.
func Resolve(o *Options) (*Resolved, error) {
	resolved, err := o.resolve(newChecker(true))
	if err != nil {
		return nil, o.rememberedLines().Locate(err)
	}
	return resolved, nil
}

// Outline is Resolve without the environment and files, which may differ where
// a Caddyfile is adapted. Its result is fit only for CheckRoute.
func Outline(o *Options) (*Resolved, error) { return o.resolve(newChecker(false)) }

func (o *Options) resolve(c checker) (*Resolved, error) {
	r := &Resolved{
		Policy:         admission.Policy{LocalRegion: c.at("local_region").optionalName(o.LocalRegion)},
		MaxBody:        c.at("max_body").size(o.MaxBody, defaultMaxBody, maxBodySize),
		Endpoints:      make(map[string]*Endpoint),
		Classes:        make(map[string]ClassRules),
		Tenants:        make(map[string]*Tenant),
		Store:          o.Store.resolve(c.at("store")),
		Jobs:           o.Jobs.resolve(c.at("jobs")),
		PinTTL:         c.at("pin_ttl").positiveDuration(o.PinTTL, defaultPinTTL),
		FaultInjection: o.FaultInjection,
	}
	r.MaxMemory = c.at("max_memory").size(o.MaxMemory, max(defaultMaxMemory, 2*r.MaxBody), maxTotalSize)
	if r.MaxMemory < r.MaxBody {
		c.at("max_memory").failf("max_memory is %s, which cannot hold one request of max_body %s; raise it, or lower max_body",
			o.MaxMemory, cmp.Or(o.MaxBody, "32MiB"))
	}
	o.resolveTargets(c, r)
	o.resolveClasses(c, r)
	r.resolveReplicaRules()
	o.resolveTenants(c, r)
	o.resolveSpend(c, r)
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
	if len(o.Targets) > mostTargets {
		c.failf("there are %d targets, and at most %d are allowed; make the servers of one pool the replicas of one target", len(o.Targets), mostTargets)
		return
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
	if len(r.Models) > mostTargetModels {
		c.failf("the targets have %d models together, and at most %d are allowed; cover several with one pattern, such as llama-*", len(r.Models), mostTargetModels)
	}
	slices.Sort(r.Models)
	r.Models = slices.Compact(r.Models)
}

func (o *Options) resolveClasses(c checker, r *Resolved) {
	hysteresis := o.Hysteresis.over(c.at("hysteresis"), defaultHysteresis)
	classes := Classes{DefaultClass: {}}
	maps.Copy(classes, o.Classes)
	if len(classes) > mostClasses {
		c.failf("there are %d classes, counting the default, and at most %d are allowed; merge those with the same objectives", len(classes), mostClasses)
	}
	for _, name := range sortedKeys(classes) {
		at := c.at("classes").key(name)
		at.called("a class's name").name(name)
		class, rules := classes[name].resolve(at.about("class", name), name, hysteresis, r)
		r.Policy.Classes = append(r.Policy.Classes, class)
		r.Classes[name] = rules
	}
}

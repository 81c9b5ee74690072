package admission

import (
	"cmp"
	"slices"
	"time"
)

// policyGate is never relaxed. home is the best-placed option that is not restricted, so far.
func (r *Race) policyGate(s *standing, home *option) code {
	if restriction := r.restriction(s, home); restriction != pass {
		return restriction
	}
	if *s.drained {
		return codeDrained
	}
	return pass
}

// restriction is the part of the policy gate that comes from the request and the configuration.
func (r *Race) restriction(s *standing, home *option) code {
	request := &r.request
	if request.API != "" && !slices.Contains(s.model.APIs, request.API) {
		return codeWrongAPI
	}
	if s.unmet(request.Requirements) != nil {
		return codeRequirement
	}
	if s.target.Passthrough && (request.Credential == 0 || request.Background) {
		return codeCredential
	}
	if request.Only != nil && !slices.Contains(request.Only, s.target.Name) {
		return codeState
	}
	// Without a local region, the best-placed target's region is the request's own,
	// and stays so if that target turns out unable to take the request.
	origin := home
	if len(r.attempts) > 0 {
		origin = r.attempts[0].option
	}
	abroad := s.remote || r.router.policy.LocalRegion == "" && origin != nil && s.region != origin.region
	switch {
	case abroad && request.SameRegion:
		return codeRegion
	case request.NoFailover && (home != nil && s.rank != home.rank || len(r.attempts) > 0 && s.tried == nil):
		return codeNoFailover
	case s.target.UseOn != 0 && s.displaced&^s.target.UseOn != 0:
		return codeUseOn
	case !r.fitsWindow(s.model.ContextWindow), r.tooSmallWindow > 0 && s.tried != nil && s.tried.result == TooLong:
		return codeContext
	}
	return pass
}

// unmet returns the first requirement that the target fails, or nil.
func (s *site) unmet(requirements []Requirement) *Requirement {
	for i, requirement := range requirements {
		value := s.target.Labels[requirement.Key]
		if requirement.Key == "region" {
			value = s.region
		}
		if value == "" || !slices.Contains(requirement.Values, value) {
			return &requirements[i]
		}
	}
	return nil
}

// fitsWindow skips only what clearly cannot fit, since the token count is an
// estimate. Once a target has called the prompt too long, only a larger or unknown window will do.
func (r *Race) fitsWindow(window int) bool {
	return window == 0 || window > r.tooSmallWindow && r.request.PromptTokens/2 <= window
}

// Home names the best-placed target that policy allows for a request, whatever
// its health, drain or load. Ties go by name. It is empty if there is none.
func (r *Router) Home(request Request) string {
	race := Race{router: r, request: request, route: r.route(request.Model)}
	if race.route == nil {
		return ""
	}
	var home *option
	name := ""
	for _, o := range race.route.options {
		if home != nil && o.rank != home.rank {
			break
		}
		if race.restriction(&standing{option: o}, home) != pass {
			continue
		}
		if home = cmp.Or(home, o); name == "" || o.target.Name < name {
			name = o.target.Name
		}
	}
	return name
}

// Drain stops or resumes new attempts at the target of this name, in every
// router of the ledger, for as long as one has such a target. Running attempts and probes go on.
func (r *Router) Drain(target string, drained bool, now time.Time) {
	r.lock()
	defer r.unlock()
	l, site := r.ledger, r.sites[target]
	if site == nil || *site.drained == drained {
		return
	}
	decision := Decision{At: now, Target: target, Kind: "undrained", Reason: "an operator ended its drain"}
	if *site.drained = drained; drained {
		decision.Kind, decision.Gate, decision.Reason = "drained", GatePolicy, "an operator drained it"
	}
	l.outbox = append(l.outbox, decision)
	for _, waiter := range l.waiters {
		waiter.wake()
	}
}

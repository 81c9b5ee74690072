package admission

import "slices"

// Gate names one of the five checks that a target must pass.
type Gate string

// The gates.
const (
	GatePolicy    Gate = "policy"
	GateReadiness Gate = "readiness"
	GateTail      Gate = "tail"
	GateCapacity  Gate = "capacity"
	GateFailover  Gate = "failover"
)

// verdict is a gate's answer: pass, or the code that users see. Its zero value refuses.
type verdict string

const (
	pass verdict = "pass"

	wrongAPI       verdict = "api"
	unsupported    verdict = "unsupported"
	requirement    verdict = "requirement"
	needsKey       verdict = "credential"
	lacksState     verdict = "state"
	wrongRegion    verdict = "region"
	noFailover     verdict = "no_failover"
	useOn          verdict = "use_on"
	contextWindow  verdict = "context_window"
	drained        verdict = "drained"
	budgetSpent    verdict = "budget"
	budgetReserved verdict = "budget_reserved"

	dependency   verdict = "dependency"
	noCredential verdict = "no_credential"
	cooling      verdict = "cooling"
	failing      verdict = "failing"
	stalled      verdict = "stalled"
	ramping      verdict = "ramping"

	late     verdict = "late"
	unproven verdict = "unproven"
	tooSlow  verdict = "too_slow"

	full      verdict = "full"
	reserved  verdict = "reserved"
	crowded   verdict = "crowded"
	queueing  verdict = "queueing"
	rateLimit verdict = "rate_limit"
	yielding  verdict = "yielding"

	moveTooSlow verdict = "move_too_slow"
)

// verdicts holds the answers of the five gates.
type verdicts struct{ policy, readiness, tail, capacity, failover verdict }

// judge reads its arguments and nothing else, as each gate does.
func judge(s *snapshot, q *query) verdicts {
	return verdicts{policyGate(s, q), readinessGate(s), tailGate(s, q), capacityGate(s), failoverGate(s, q)}
}

// policyGate asks whether the request may go to the target. It is never relaxed.
func policyGate(s *snapshot, q *query) verdict {
	switch {
	case q.API != "" && s.served.apiFor(q.API) == "":
		return wrongAPI
	case q.Unfit[s.config.Name] != "":
		return unsupported
	case unmet(s, q) != nil:
		return requirement
	case s.config.Passthrough && (q.Credential == 0 || q.Background):
		return needsKey
	case q.Only != nil && !slices.Contains(q.Only, s.config.Name):
		return lacksState
	case q.SameRegion && s.abroad:
		return wrongRegion
	case q.NoFailover && s.secondChoice:
		return noFailover
	case s.config.UseOn != 0 && s.displaced&^s.config.UseOn != 0:
		return useOn
	case !fitsWindow(s, q):
		return contextWindow
	case s.drained:
		return drained
	case s.funds == Spent:
		return budgetSpent
	case s.funds == Committed:
		return budgetReserved
	}
	return pass
}

// readinessGate asks whether the target can answer at all.
func readinessGate(s *snapshot) verdict {
	switch {
	case s.dependency != "":
		return dependency
	case s.credential != "":
		return noCredential
	case s.cooling:
		return cooling
	case s.status.Excluded && !s.status.Slow && !s.trial:
		return failing
	case s.stalled && !s.status.Excluded:
		return stalled
	case s.awaitsTurn:
		return ramping
	}
	return pass
}

// tailGate asks whether the target answers in time. The reserve decides
// whether a target may take on traffic, never whether it loses it.
func tailGate(s *snapshot, q *query) verdict {
	switch {
	case s.eased:
		return pass
	case s.status.Excluded && s.status.Slow && !s.trial:
		return late
	case s.home || s.carrying:
		return pass
	case !s.fit.proven && q.class.DenyUnproven:
		return unproven
	case s.fit.slack < 0:
		return tooSlow
	}
	return pass
}

// capacityGate asks whether the target has room.
func capacityGate(s *snapshot) verdict {
	switch {
	case s.freeAtTarget <= 0 || s.freeAtModel <= 0:
		return full
	case s.freeAtTarget <= s.reservedAtTarget || s.freeAtModel <= s.reservedAtModel:
		return reserved
	case s.learned > 0 && s.running+s.reservedAtModel >= s.learned:
		return crowded
	case s.queueing:
		return queueing
	case s.rateLimited:
		return rateLimit
	case s.yielding:
		return yielding
	}
	return pass
}

// failoverGate asks whether this conversation can move to the target in time.
func failoverGate(s *snapshot, q *query) verdict {
	if !s.moves {
		return pass
	}
	m := s.move
	if s.carrying {
		m.Tail, m.Reserve = min(m.Tail, q.limit), 0
	}
	if m.coldModel > s.moveLimit || m.Samples > 0 && q.sizeKnown && m.total() > s.moveLimit {
		return moveTooSlow
	}
	return pass
}

// unmet returns the first requirement that the target fails, or nil.
func unmet(s *snapshot, q *query) *Requirement {
	for i, required := range q.Requirements {
		value := s.config.Labels[required.Key]
		if required.Key == "region" {
			value = s.region
		}
		if value == "" || !slices.Contains(required.Values, value) {
			return &q.Requirements[i]
		}
	}
	return nil
}

// fitsWindow refuses only what clearly cannot fit, since the token count may be twice the
// true one. Once a target has called the prompt too long, only a larger or unknown window will do.
func fitsWindow(s *snapshot, q *query) bool {
	window := s.served.ContextWindow
	return !s.calledTooLong && (window == 0 || window > q.tooSmallWindow && q.PromptTokens/2 <= window)
}

// fits reports whether the target could take the request, given room.
func (v *verdicts) fits() bool { return v.policy == pass && v.readiness == pass && v.tail == pass }

func (v *verdicts) admitted() bool { return v.fits() && v.capacity == pass && v.failover == pass }

// broken reports that an attempt would probably fail.
func (v *verdicts) broken() bool {
	return v.readiness != pass && v.readiness != stalled && v.readiness != ramping
}

// slotless reports a refusal by configured capacity. The other limits are estimates, which redirect a request but never refuse it.
func (v *verdicts) slotless() bool { return v.capacity == full || v.capacity == reserved }

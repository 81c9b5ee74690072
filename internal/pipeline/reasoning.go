package pipeline

import (
	"net/http"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// stepDropReasoning is how LLM-Degraded says that the answer was made without the history's reasoning.
const stepDropReasoning = "drop_reasoning"

func isSigned(state wire.State) bool { return state.Kind == wire.StateSigned }

// mayLeaveHolder reports a request that nothing but its reasoning binds, and that another target could take.
func (s *service) mayLeaveHolder() bool {
	if !s.terms.rules.MoveReasoning || s.asked.Only == nil || slices.ContainsFunc(s.request.State, func(state wire.State) bool { return !isSigned(state) }) {
		return false
	}
	return !s.asked.NoFailover && s.hasTargetBesides(s.asked, s.asked.Only)
}

// holderFellShort reports that the race ended for want of the holder, and through no fault of the request.
func (s *service) holderFellShort(last admission.Step) bool {
	if last.Action != admission.Exhausted || s.broken != nil || s.empty.Load() != nil || s.attempts.requestIsAtFault(last) {
		return false
	}
	best := s.attempts.mostTelling()
	return best == nil || !best.failure.CallersOwn
}

// mayHaveRefusedReasoning also applies at the holder: after a move, the history holds another target's reasoning too.
func (a *attempt) mayHaveRefusedReasoning() bool {
	c, f := a.contest, a.failure
	if f == nil || c.broken != nil || !c.terms.rules.MoveReasoning || a.translatedTo == "" && !slices.ContainsFunc(c.request.State, isSigned) {
		return false
	}
	return f.Cause == wire.ReasoningRefused || f.Cause == wire.Rejected && f.Unexplained
}

// askWithoutReasoning keeps the first refusal if that does not help, since it speaks of the request that the caller wrote.
func (a *attempt) askWithoutReasoning(r *http.Request, extra []string) {
	refusal := a.failure
	a.dropsReasoning = true
	if !a.ask(r, extra) || a.failure != nil && a.blamesRequest() {
		a.failure, a.dropsReasoning = refusal, false
	}
}

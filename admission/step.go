package admission

import "time"

// Action is what a race asks its caller to do.
type Action uint8

// The actions.
const (
	// Wait until Step.Until, if that is set, or until Request.Wake is called.
	Wait Action = iota
	// Start sends Step.Attempt.
	Start
	// Cancel abandons Step.Attempt.
	Cancel
	// Won says that Step.Attempt has the answer. The others are to be cancelled.
	Won
	// Exhausted says that no target is left, for the reason in Step.Shortage.
	Exhausted
)

// Shortage says why a race is exhausted.
type Shortage string

// The shortages. The first five are refusals: no attempt can be made.
const (
	UnknownModel    Shortage = "unknown_model"
	UnsupportedAPI  Shortage = "unsupported_api"
	PromptTooLong   Shortage = "prompt_too_long"
	Forbidden       Shortage = "forbidden"
	AllDrained      Shortage = "all_drained"
	NoneAdmitted    Shortage = "none_admitted"
	AllFull         Shortage = "all_full"
	AllCooling      Shortage = "all_cooling"
	AttemptsAllUsed Shortage = "attempts_used"
)

// Step is the next thing to do in a race.
type Step struct {
	Action   Action
	Attempt  *Attempt
	Until    time.Time
	Shortage Shortage
	// RetryAfter is when the first cooldown ends, with AllCooling.
	RetryAfter time.Duration
	// Hedge marks a Start beside, or in place of, a slow attempt.
	Hedge bool
}

// exhausted names the reason that no target is left.
func (r *Race) exhausted(standings []standing, now time.Time) Step {
	r.excuseFailures(standings)
	r.noteTurnedAway(standings, nil, now)
	step := Step{Action: Exhausted, Shortage: AttemptsAllUsed}
	var eligible, cooling, full, untried int
	var coolsUntil time.Time
	refusal := UnsupportedAPI
	for i := range standings {
		s := &standings[i]
		switch {
		case s.policy == codeDrained, refusal == AllDrained:
			refusal = AllDrained
		case s.policy == codeContext:
			refusal = PromptTooLong
		case s.policy != pass && s.policy != codeWrongAPI && refusal == UnsupportedAPI:
			refusal = Forbidden
		}
		if s.policy != pass {
			continue
		}
		eligible++
		switch {
		case r.firmlyCooling(s.option, now):
			cooling++
			coolsUntil = earliest(coolsUntil, r.quota(s.option).coolsUntil)
		case s.tried != nil:
		case s.capacity.refuses(), r.request.Background && s.capacity != pass:
			full++
		default:
			untried++
		}
	}
	switch {
	case eligible == 0 && len(r.attempts) == 0:
		step.Shortage = refusal
	case eligible > 0 && cooling == eligible:
		step.Shortage, step.RetryAfter = AllCooling, coolsUntil.Sub(now)
	case len(r.attempts) >= r.class.MaxAttempts:
	case untried > 0:
		step.Shortage = NoneAdmitted
	case full > 0:
		step.Shortage = AllFull
	}
	return step
}

package wire

import (
	"cmp"
	"slices"
	"strconv"
)

// outputLimit is how an API limits an answer's length.
type outputLimit struct {
	// field is the one that every target reads or else refuses. It is empty where a limit has no meaning.
	field string
	// byTarget says that some targets want another field.
	byTarget bool
	// least is the smallest limit accepted, and implied is the documented default, if there is one.
	least, implied int
	// choices says that n and best_of multiply the output.
	choices bool
}

const (
	// leastThinking is the smallest thinking budget, which must also be below the output limit.
	leastThinking = 1024
	// leastPerChoice keeps a limit that is shared among choices from leaving each with nothing.
	leastPerChoice = 16
)

// LimitField names the output limit for a target that has the given name for it in a chat request.
func (a *API) LimitField(inChat string) string {
	if a.limit.byTarget {
		return cmp.Or(inChat, a.limit.field)
	}
	return a.limit.field
}

// Capped limits the answer to so many tokens. In a chat request, field is the target's name for the limit.
//
// Every limit in the body is lowered and none is raised. If the target would read
// none of them, one is renamed; if there is none, the target's own is added.
// Several choices share the limit, and a thinking budget is lowered with it.
// The result is r and false if that needs no change, or if no valid request fits the limit.
func (r *Request) Capped(limit int, field string) (capped *Request, changed bool) {
	rule := r.API.limit
	if rule.field == "" || limit <= 0 || r.body == nil {
		return r, false
	}
	c := capper{Request: r.draft(), own: r.API.LimitField(field)}
	choices := 1
	if rule.choices {
		n, _ := r.value("n").count()
		bestOf, _ := r.value("best_of").count()
		choices = max(1, n, bestOf)
	}
	limit = max(limit/choices, min(limit, leastPerChoice), rule.least)
	lowest := c.lowerLimits(limit)
	valid := c.lowerFallbacks(limit, lowest)
	if !valid || slices.Equal(c.fields, r.fields) && len(c.edits) == len(r.edits) {
		return r, false
	}
	if !c.lowerBudget(r.value("thinking"), "budget_tokens", lowest) || !c.lowerBudget(r.value("reasoning"), "max_tokens", lowest) {
		return r, false
	}
	if least, _ := r.value("min_tokens").count(); least > lowest {
		c.setCount("min_tokens", lowest)
	}
	c.MaxOutput = min(c.maxOutput(), limit)
	return c.Request, true
}

// capper edits a draft for a target that calls its limit own.
type capper struct {
	*Request
	own string
}

// lowerLimits leaves every limit a plain integer within limit, and one of them
// under a name that the target reads. It returns the lowest.
func (c capper) lowerLimits(limit int) (lowest int) {
	rule := c.API.limit
	var limits []*field
	lowest = limit
	for i := range c.fields {
		if f := &c.fields[i]; slices.Contains(limitFields, f.key) && !f.gone {
			limits = append(limits, f)
			if tokens, ok := c.value(f.key).count(); ok {
				lowest = min(lowest, tokens)
			}
		}
	}
	if limits == nil {
		// Spelling out a higher limit than the API's default would lengthen the answer.
		limit = min(limit, cmp.Or(rule.implied, limit))
		c.setCount(c.own, limit)
		return limit
	}
	given := func(f *field) bool { return c.value(f.key).given() }
	// A target that wants the successor of max_tokens may refuse it.
	outdated := func(f *field) bool { return f.name == "max_tokens" && c.own == "max_completion_tokens" }
	read := func(f *field) bool { return given(f) && (f.name == c.own || f.name == rule.field) && !outdated(f) }
	// A limit that the target would ignore or refuse is renamed, since some targets refuse two.
	var renamed *field
	if !slices.ContainsFunc(limits, read) {
		renamed = limits[max(0, slices.IndexFunc(limits, given))]
	}
	// The limit that stays must carry the value of an outdated one that goes.
	merged := slices.ContainsFunc(limits, outdated)
	for _, f := range limits {
		switch tokens, ok := c.value(f.key).count(); {
		case f == renamed:
		case !given(f), outdated(f), renamed != nil && f.key == c.own:
			// Null may outrank a real limit, and a number in its place would be a second one.
			f.gone = true
		case ok && !merged:
			c.setCount(f.key, min(tokens, limit))
		default:
			c.setCount(f.key, lowest)
		}
	}
	if renamed != nil {
		renamed.key, renamed.name, renamed.renamed, renamed.override = c.own, c.own, true, strconv.Itoa(max(lowest, rule.least))
	}
	return lowest
}

// lowerFallbacks caps Anthropic's fallback models. One without a limit of its own has the request's.
func (c capper) lowerFallbacks(limit, inherited int) (valid bool) {
	valid = true
	for fallback := range c.value("fallbacks").elements() {
		own := inherited
		for key, value := range fallback.members() {
			if !slices.Contains(limitFields, string(key)) || !value.given() {
				continue
			}
			own = limit
			if tokens, ok := value.count(); ok {
				own = min(tokens, limit)
			}
			c.replaceCount(value, own)
		}
		valid = valid && c.lowerBudget(fallback.get("thinking"), "budget_tokens", own)
	}
	return valid
}

// lowerBudget leaves half the output for the answer, or as near as is valid. It fails if nothing is.
func (c capper) lowerBudget(thinking node, name string, limit int) (valid bool) {
	if thinking.get("type").word() == "disabled" {
		return true
	}
	for key, value := range thinking.members() {
		budget, ok := value.count()
		if string(key) != name || !ok {
			continue
		}
		budget = min(budget, max(limit/2, leastThinking))
		if budget >= limit {
			return false
		}
		c.replaceCount(value, budget)
	}
	return true
}

func (r *Request) setCount(key string, count int) {
	if text := strconv.Itoa(count); text != string(r.value(key).raw()) {
		r.set(key, text)
	}
}

func (r *Request) replaceCount(value node, count int) {
	if text := strconv.Itoa(count); text != string(value.raw()) {
		r.edits = append(r.edits, value.replaced(text))
	}
}

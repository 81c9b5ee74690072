package wire

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"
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

// limitFields are read by some target or other, whatever the API.
var limitFields = []string{"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"}

const (
	// leastThinking is the smallest thinking budget, which must also be below the output limit.
	leastThinking = 1024
	// leastPerChoice keeps a limit that is shared among choices from leaving each with nothing.
	leastPerChoice = 16
)

// Cap limits the answer to so many tokens, shared among its choices. In a chat
// request, field is the target's name for the limit. It returns the body itself
// and false if that needs no change, or if no valid request fits the limit.
func (a *API) Cap(body []byte, limit int, field string) (capped []byte, applied bool) {
	c := capper{body: bytes.TrimPrefix(body, byteOrderMark), rule: a.limit, own: a.limit.field, choices: 1}
	if a.limit.field == "" || limit <= 0 || !eachMember(c.body, 0, c.take) || c.end == 0 {
		return body, false
	}
	if a.limit.byTarget {
		c.own = cmp.Or(field, c.own)
	}
	limit = max(limit/c.choices, min(limit, leastPerChoice), a.limit.least)
	lowest := c.lowerLimits(limit)
	if c.edits == nil || !c.lowerBudgets(lowest) {
		return body, false
	}
	for _, at := range c.minimums {
		if tokens, ok := c.number(at); ok && tokens > lowest {
			c.set(at, lowest)
		}
	}
	return applyEdits(c.body, c.edits), true
}

// capper collects the members that bear on an answer's length, and the edits to them.
type capper struct {
	body []byte
	rule outputLimit
	own  string

	limits            []limitMember
	budgets, minimums []span
	choices           int
	// end is where the last member ends.
	end   int
	edits []edit
}

type limitMember struct {
	key          string
	value, whole span
}

func (c *capper) take(key string, value member) {
	c.end = value.end
	switch folded := foldKey(key); {
	case slices.Contains(limitFields, folded):
		c.limits = append(c.limits, limitMember{key, value.span, value.withKey()})
	case c.rule.choices && (folded == "n" || folded == "best_of"):
		choices, _ := c.number(value.span)
		c.choices = max(c.choices, choices)
	case folded == "min_tokens":
		c.minimums = append(c.minimums, value.span)
	case folded == "thinking":
		c.takeBudget(value.span, "budget_tokens")
	case folded == "reasoning":
		c.takeBudget(value.span, "max_tokens")
	}
}

func (c *capper) takeBudget(object span, name string) {
	before, disabled := len(c.budgets), false
	eachMember(c.body, object.start, func(key string, value member) {
		switch foldKey(key) {
		case name:
			c.budgets = append(c.budgets, value.span)
		case "type":
			disabled = unquote(c.raw(value.span)) == "disabled"
		}
	})
	if disabled {
		c.budgets = c.budgets[:before]
	}
}

// lowerLimits leaves every limit a plain integer within limit, and one of them
// under a name that the target reads. It returns the lowest.
func (c *capper) lowerLimits(limit int) (lowest int) {
	if c.limits == nil {
		// Spelling out a higher limit than the API's default would lengthen the answer.
		limit = min(limit, cmp.Or(c.rule.implied, limit))
		c.edits = append(c.edits, edit{span{c.end, c.end}, "," + c.ownMember(limit)})
		return limit
	}
	lowest = limit
	for _, m := range c.limits {
		if tokens, ok := c.number(m.value); ok {
			lowest = min(lowest, tokens)
		}
	}
	// A limit that the target would ignore or refuse is renamed, since some targets refuse two.
	renamed := -1
	if !slices.ContainsFunc(c.limits, func(m limitMember) bool {
		return c.given(m) && (m.key == c.own || m.key == c.rule.field) && !c.outdated(m)
	}) {
		renamed = max(0, slices.IndexFunc(c.limits, c.given))
	}
	// The limit that stays must carry the value of an outdated one that goes.
	merged := slices.ContainsFunc(c.limits, c.outdated)
	for i, m := range c.limits {
		switch tokens, ok := c.number(m.value); {
		case i == renamed:
			c.edits = append(c.edits, edit{m.whole, c.ownMember(max(lowest, c.rule.least))})
		case !c.given(m), c.outdated(m):
			// Null may outrank a real limit, and a number in its place would be a second one.
			c.edits = append(c.edits, edit{span: m.whole})
		case ok && !merged:
			c.set(m.value, min(tokens, limit))
		default:
			c.set(m.value, lowest)
		}
	}
	return lowest
}

// outdated reports max_tokens for a target that wants its successor, and may refuse it.
func (c *capper) outdated(m limitMember) bool {
	return m.key == "max_tokens" && c.own == "max_completion_tokens"
}

// lowerBudgets leaves half the output for the answer, or as near as is valid. It fails if nothing is.
func (c *capper) lowerBudgets(limit int) bool {
	for _, at := range c.budgets {
		budget, ok := c.number(at)
		if !ok {
			continue
		}
		if budget = min(budget, max(limit/2, leastThinking)); budget >= limit {
			return false
		}
		c.set(at, budget)
	}
	return true
}

func (c *capper) raw(at span) []byte { return c.body[at.start:at.end] }

func (c *capper) given(m limitMember) bool { return string(c.raw(m.value)) != "null" }

func (c *capper) ownMember(tokens int) string { return quote(c.own) + ":" + strconv.Itoa(tokens) }

func (c *capper) set(at span, tokens int) {
	if text := strconv.Itoa(tokens); text != string(c.raw(at)) {
		c.edits = append(c.edits, edit{at, text})
	}
}

// number reads a count as the most lenient target does: from a float or a string too.
func (c *capper) number(at span) (tokens int, ok bool) {
	const most = 1<<31 - 1
	text := string(c.raw(at))
	if text[0] == '"' {
		text = strings.TrimSpace(unquote(c.raw(at)))
	}
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !(value >= 0) {
		return 0, false
	}
	return int(min(value, most)), true
}

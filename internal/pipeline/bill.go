package pipeline

import (
	"cmp"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// bill is what an attempt has used, and what that cost.
type bill struct {
	usage   wire.Usage
	purpose spend.Purpose
	cost    money.Amount
	// siblingsCost is for the prompt at other replicas, which the caller does not pay for.
	siblingsCost money.Amount
}

// askForUsage is for a request that costs money. Others go as the caller wrote them.
func (a *attempt) askForUsage(request *wire.Request) *wire.Request {
	if a.contest.Book.Target(a.client.Name).Charges(a.ticket.Pattern()) {
		return a.client.AskingUsage(request)
	}
	return request
}

// pay charges the attempt to its target, before its reservation is released.
func (a *attempt) pay(now time.Time) {
	a.bill = bill{usage: a.usage(), purpose: a.purpose()}
	target := a.contest.Book.Target(a.client.Name)
	a.bill.cost = target.Pay(a.ticket.Pattern(), a.bill.usage, a.bill.purpose, now)
	if a.trace.LostPrompts > 0 && !a.contest.request.API.Free() {
		lost := wire.Usage{Input: a.trace.LostPrompts * a.promptTokens, Estimated: true}
		a.bill.siblingsCost = target.Pay(a.ticket.Pattern(), lost, spend.Backup, now)
	}
}

// usage is what the target reported, with estimates for what it did not.
func (a *attempt) usage() (usage wire.Usage) {
	request := a.contest.request
	if request.API.Free() {
		return usage
	}
	usage = a.trace.Usage(a.answer, a.failure, a.promptTokens)
	switch {
	case a.answer == nil || a.answer.Usage.Input > 0 || !request.API.Generates():
	case request.Background:
		// The work goes on unseen.
		usage.Output = max(usage.Output, cmp.Or(request.MaxOutput, spend.AssumedOutput))
	case !request.Stream && usage.Output == 0:
		usage.Output = wire.EstimateTokens(int(a.answer.Response.ContentLength))
	}
	return usage
}

func (a *attempt) purpose() spend.Purpose {
	c, cancelled := a.contest, a.outcome.Result == admission.Cancelled
	switch {
	case c.terms.Background:
		return spend.Job
	case a.kind == "resume":
		return spend.Repeat
	case a.won, cancelled && a.kind != "hedge" && c.original.Context().Err() != nil:
		return spend.Answer
	case cancelled:
		return spend.Backup
	}
	return spend.Repeat
}

// callersBill is the part of the attempts that the caller pays for: one prompt, and the output that it was given.
func (c *contest) callersBill() (total bill) {
	total.purpose = spend.Answer
	if c.terms.Background {
		total.purpose = spend.Job
	}
	first := slices.IndexFunc(c.attempts, func(a *attempt) bool { return a.won })
	if first < 0 {
		first = slices.IndexFunc(c.attempts, func(a *attempt) bool { return a.bill.purpose == spend.Answer })
	}
	for i, a := range c.attempts {
		switch usage := a.bill.usage; {
		case i == first:
			total.usage, total.cost = usage, a.bill.cost
		case a.won:
			cost := c.Book.Target(a.client.Name).Cost(a.ticket.Pattern(), wire.Usage{Output: usage.Output})
			total.cost, total.usage.Output = total.cost.Plus(cost), total.usage.Output+usage.Output
			total.usage.Estimated = total.usage.Estimated || usage.Estimated
		}
	}
	return total
}

// extraCost is what all attempts cost beyond the caller's tokens at the request's first choice. It may be negative.
func (c *contest) extraCost(callers bill) (extra money.Amount) {
	if len(c.Config.Spend.Targets) == 0 || len(c.attempts) == 0 {
		return 0
	}
	for _, a := range c.attempts {
		extra = extra.Plus(a.bill.cost).Plus(a.bill.siblingsCost)
	}
	if home := c.Router.Home(c.terms.Request); home != "" {
		extra -= c.Book.Target(home).Cost(c.Config.Endpoints[home].Pattern(c.terms.Model), callers.usage)
	}
	return extra
}

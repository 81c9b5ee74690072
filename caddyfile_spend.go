package llmfailover

import (
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

func priceOption(field **config.Price) blockOption {
	return blockOption{usage: "price INPUT OUTPUT [CACHE_READ [CACHE_WRITE]]", parse: func(s statement, _ place) error {
		p := new(config.Price)
		amounts := []*config.Money{&p.Input, &p.Output, &p.CacheRead, &p.CacheWrite}
		for i, arg := range s.args {
			if arg == "" {
				return s.errorf("price has an empty argument; give it a value")
			}
			*amounts[i] = config.Money(arg)
		}
		*field = p
		return nil
	}}
}

func budgetOption(budgets *[]config.Budget) blockOption {
	const usage = "budget AMOUNT per hour|day|month"
	return blockOption{usage: usage, field: "budgets", repeats: true, parse: func(s statement, at place) error {
		if s.args[1] != "per" {
			return s.errorf("budget has %q in place of per; write: %s", s.args[1], usage)
		}
		at.markIndex(s, len(*budgets))
		*budgets = append(*budgets, config.Budget{Amount: config.Money(s.args[0]), Per: s.args[2]})
		return nil
	}}
}

func rateLimitOption(limits *[]config.RateLimit) blockOption {
	const usage = "rate_limit N requests|tokens per second|minute|hour|day"
	return blockOption{usage: usage, field: "rate_limits", repeats: true, parse: func(s statement, at place) error {
		if s.args[2] != "per" {
			return s.errorf("rate_limit has %q in place of per; write: %s", s.args[2], usage)
		}
		limit := config.RateLimit{Unit: s.args[1], Per: s.args[3]}
		// One is as likely to be written "1 request".
		if s.args[0] == "1" && !strings.HasSuffix(limit.Unit, "s") {
			limit.Unit += "s"
		}
		err := setInt(&limit.Count)(s, at.markIndex(s, len(*limits)))
		*limits = append(*limits, limit)
		return err
	}}
}

package llmfailover

import "github.com/caddyllmfailover/caddy-llm-failover/internal/config"

func addTenant(tenants *config.Tenants) func(statement, place) error {
	return func(s statement, at place) error {
		return addEntry(tenants, s.args[0], s, at, func(at place) (config.TenantOptions, error) { return parseTenant(s, at) })
	}
}

func parseTenant(s statement, at place) (config.TenantOptions, error) {
	var t config.TenantOptions
	err := parseBlock(s, at, []blockOption{
		{usage: "key KEY", field: "keys", repeats: true, private: true, parse: appendWords(&t.Keys)},
		{usage: "require KEY VALUE...", repeats: true, parse: addRequirement(&t.Require)},
		{usage: "classes CLASS...", parse: setWords(&t.Classes)},
		{usage: "models NAME...", repeats: true, parse: appendWords(&t.Models)},
		{usage: "workspace NAME", parse: setText(&t.Workspace)},
		budgetOption(&t.Budgets),
		rateLimitOption(&t.RateLimits),
	})
	return t, err
}

func addRequirement(requirements *[]config.Requirement) func(statement, place) error {
	return func(s statement, at place) error {
		at.markIndex(s, len(*requirements))
		*requirements = append(*requirements, config.Requirement{Key: s.args[0], Values: s.args[1:]})
		return nil
	}
}

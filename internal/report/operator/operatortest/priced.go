package operatortest

import (
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/boltstore"
)

// Priced has a fallback at which a token of output costs 1, and a tenant with limits.
const Priced = `{
	"targets": {
		"own": {"url": "http://127.0.0.1:1/v1", "models": [{"name": "llama", "price": {"input": 0, "output": 0}}]},
		"hosted": {
			"url": "http://127.0.0.1:2/v1", "tier": 1, "budgets": [{"amount": 100, "per": "day"}],
			"models": [{"name": "llama", "price": {"input": 0, "output": 1000000}}]
		}
	},
	"tenants": {"acme": {"budgets": [{"amount": "50", "per": "month"}], "rate_limits": [{"count": 60, "unit": "requests", "per": "minute"}]}}
}`

// openBook has read its store, which is empty and is never written.
func (b *Backend) openBook(t testing.TB, plan spend.Plan) *spend.Book {
	ledger := spend.NewLedger(boltstore.New(t.TempDir()+"/store.db"), false)
	book := ledger.Open(plan)
	if err := ledger.Exchange(t.Context(), book, b.now); err != nil {
		t.Fatal(err)
	}
	return book
}

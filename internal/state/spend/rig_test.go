package spend

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// tallies stands in for a store, so that minutes of a fleet's exchanges take no time. Package storetest holds the real ones to the same.
type tallies struct {
	sums, sequences map[string]int64
	seats           map[string][]byte
	// down refuses each batch, and mute takes it but gives no answer.
	down, mute bool
}

func (s *tallies) wipe() {
	s.sums, s.sequences, s.seats = map[string]int64{}, map[string]int64{}, map[string][]byte{}
}

func (s *tallies) Post(_ context.Context, batch store.Batch, _ time.Time) (balance store.Balance, _ error) {
	if s.down {
		return balance, errors.New("down")
	}
	for _, e := range batch.Entries {
		s.sums[e.Key] = max(s.sums[e.Key], e.Floor)
		if batch.Sequence > s.sequences[batch.Instance] {
			s.sums[e.Key] += e.Add
		}
		balance.Sums = append(balance.Sums, s.sums[e.Key])
	}
	s.sequences[batch.Instance] = batch.Sequence
	for _, gone := range append(batch.Unseat, batch.Instance) {
		delete(s.seats, gone)
	}
	balance.Seats = maps.Clone(s.seats)
	s.seats[batch.Instance] = batch.Seat
	if s.mute {
		return store.Balance{}, errors.New("no answer")
	}
	return balance, nil
}

// rig is a store and a clock.
type rig struct {
	*testing.T
	store tallies
	now   time.Time
}

func newRig(t *testing.T, start string) *rig {
	r := &rig{T: t}
	r.store.wipe()
	r.at(start)
	return r
}

func (r *rig) at(text string) {
	var err error
	if r.now, err = time.Parse(time.RFC3339Nano, text); err != nil {
		r.Fatal(err)
	}
}

// instance is one process, with the target "paid" and the tenant "acme".
type instance struct {
	*rig
	ledger *Ledger
	*Book
}

// perToken makes each output token cost one of the currency, and input nothing.
var perToken = money.Price{Output: 1e6 * money.Unit}

func planOf(budgets []Budget, rates ...Rate) Plan {
	return Plan{
		Targets:    map[string]TargetPlan{"paid": {Prices: map[string]money.Price{"m": perToken, "free": {}}, Budgets: budgets}},
		Tenants:    map[string]TenantPlan{"acme": {Budgets: budgets, Rates: rates}},
		Priorities: map[string]int{"high": 9, "middle": 5, "low": 0},
	}
}

func budget(amount money.Amount, per Period) []Budget { return []Budget{{amount * money.Unit, per}} }

func (r *rig) start(plan Plan, shared bool) *instance {
	i := &instance{rig: r, ledger: NewLedger(&r.store, shared)}
	i.Book = i.ledger.Open(plan)
	i.exchange()
	return i
}

func (i *instance) exchange() {
	if err := i.ledger.Exchange(i.Context(), i.Book, i.now); (err != nil) != (i.store.down || i.store.mute) {
		i.Fatalf("the exchange gave %v", err)
	}
}

func purchase(class string, tokens int) admission.Purchase {
	return admission.Purchase{Pattern: "m", Class: class, MaxOutput: tokens, Answers: 1}
}

func (i *instance) funds(p admission.Purchase) admission.Funds {
	funds, _ := i.Target("paid").Funds(p, i.now)
	return funds
}

// begin starts an attempt at the target, and returns what ends it. That is nil if there is no money.
func (i *instance) begin(limit int) (end func(used int)) {
	if i.funds(purchase("high", limit)) != admission.Funded {
		return nil
	}
	release := i.Target("paid").Reserve(purchase("high", limit), i.now)
	return func(used int) {
		i.pay(used)
		release()
	}
}

func (i *instance) pay(tokens int) {
	i.Target("paid").Pay("m", wire.Usage{Output: tokens}, Answer, i.now)
}

// ask makes a whole request as the tenant.
func (i *instance) ask(tokens int) *Refusal {
	tab, refusal := i.Tenant("acme").Open(Order{Size: Size{MaxOutput: tokens, Answers: 1}, Price: perToken}, i.now)
	if refusal == nil {
		tab.Close(money.Amount(tokens)*money.Unit, wire.Usage{Output: tokens}, Answer, i.now)
	}
	return refusal
}

func (i *instance) month() int { return int(i.Report(i.now).Targets[0].Month / money.Unit) }

func want[T comparable](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Errorf("%s: got %v, want %v", what, got, wanted)
	}
}

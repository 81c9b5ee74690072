package cli

import (
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator/operatortest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/spend"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func TestStatusOfSpend(t *testing.T) {
	d := newDesk(t, operatortest.Priced)
	d.Book.Target("hosted").Pay("llama", wire.Usage{Output: 80}, spend.Answer, d.Now())
	d.Book.Target("hosted").Pay("llama", wire.Usage{Output: 5, Estimated: true}, spend.Backup, d.Now())
	out := d.run("status")
	expectInOrder(t, out, "!! BUDGET LOW target hosted (15.00 left of 100.00 per day, renews in",
		"target hosted: 85.00 this hour, 85.00 today, 85.00 this month (answers 80.00, backups 5.00, of all that, estimated 5.00)",
		"tenant acme: 0.00 this hour", "50.00 left of 50.00 per month; 0 of 60 requests this minute")
	expectToFit(t, out, 30)

	d.Book.Target("hosted").Pay("llama", wire.Usage{Output: 15}, spend.Answer, d.Now())
	expectInOrder(t, d.run("status"), "!! BUDGET SPENT target hosted", "hosted fails policy", "its budget of 100.00 per day is spent until")
}

package spend

import (
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/money"
)

const noon = "2028-02-10T12:00:00Z"

func TestABudgetRenewsAtItsPeriodsEndInUTC(t *testing.T) {
	for _, tc := range []struct {
		per            Period
		spent, renewed string
	}{
		{Hour, "2028-02-10T12:00:00Z", "2028-02-10T13:00:00Z"},
		{Hour, "2028-02-10T12:10:00+05:30", "2028-02-10T07:00:00Z"},
		{Day, "2028-03-12T01:30:00-08:00", "2028-03-13T00:00:00Z"},
		{Month, "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"},
		{Month, "2029-01-01T08:59:59+09:00", "2029-01-01T00:00:00Z"},
	} {
		r := newRig(t, tc.spent)
		i, spentAt := r.start(planOf(budget(10, tc.per)), false), r.now
		i.pay(10)
		want(t, "the tenant's first request is refused", i.ask(10) != nil, false)
		i.exchange()
		_, wait := i.Target("paid").Funds(purchase("high", 1), r.now)
		refusal := i.ask(1)
		r.at(tc.renewed)
		want(t, "the target's wait", wait, r.now.Sub(spentAt))
		want(t, "the tenant's wait", refusal.RetryAfter, wait)
		want(t, "the code", refusal.Code, "budget_exceeded")
		want(t, "SDKs are told not to retry", refusal.Lasting, true)

		r.now = r.now.Add(-time.Nanosecond)
		want(t, "just before "+tc.renewed, i.funds(purchase("high", 1)), admission.Spent)
		want(t, "after a restart then", r.start(planOf(budget(10, tc.per)), false).funds(purchase("high", 1)), admission.Spent)
		r.at(tc.renewed)
		want(t, "at "+tc.renewed, i.funds(purchase("high", 1)), admission.Funded)
		want(t, "the tenant is refused then", i.ask(1) != nil, false)
	}
}

func TestAnAttemptAcrossABoundaryIsReservedAndPaidInTheNewPeriod(t *testing.T) {
	r := newRig(t, "2028-02-10T12:59:59Z")
	i := r.start(planOf(append(budget(10, Hour), budget(100, Day)...)), false)
	end := i.begin(10)
	r.at("2028-02-10T13:00:01Z")
	want(t, "meanwhile", i.funds(purchase("high", 1)), admission.Committed)
	end(4)
	r.at("2028-02-10T12:59:58Z") // the clock is set back
	want(t, "the hour's spend", i.Report(r.now).Targets[0].Hour, 4*money.Unit)
	want(t, "afterwards", i.funds(purchase("high", 1)), admission.Funded)
}

func TestABurstOvershootsByOneRequestAtMost(t *testing.T) {
	i := newRig(t, noon).start(planOf(budget(100, Day)), false)
	var running []func(int)
	for end := i.begin(30); end != nil; end = i.begin(30) {
		running = append(running, end)
	}
	want(t, "attempts at once", len(running), 4)
	for _, end := range running {
		end(20)
	}
	i.begin(30)(30)
	want(t, "the spend", i.month(), 110)
	want(t, "the funds", i.funds(purchase("high", 1)), admission.Spent)
	want(t, "for a free model", i.funds(admission.Purchase{Pattern: "free"}), admission.Funded)
}

func TestBackupsAndLowPrioritiesStopFirst(t *testing.T) {
	i := newRig(t, noon).start(planOf(budget(100, Day)), false)
	backup, job := purchase("high", 1), purchase("high", 1)
	backup.Backup, job.Job = true, true
	stopped, news := map[string]int{}, map[string]int{}
	for spent := 1; spent <= 100; spent++ {
		i.pay(1)
		for name, p := range map[string]admission.Purchase{
			"backup": backup, "job": job, "low": purchase("low", 1), "middle": purchase("middle", 1), "high": purchase("high", 1), "probe": purchase("", 1),
		} {
			if i.funds(p) == admission.Funded {
				stopped[name] = spent + 1
			}
		}
		for _, decision := range i.News(i.now) {
			news[decision.Kind] += spent
		}
	}
	for name, at := range map[string]int{"backup": 80, "job": 90, "low": 90, "middle": 95, "high": 100, "probe": 100} {
		want(t, name, stopped[name], at)
	}
	want(t, "the warning", news[KindLow], 80)
	want(t, "the end", news[KindSpent], 100)
	want(t, "the next day's news", i.News(i.now.Add(24 * time.Hour))[0].Kind, KindRenewed)
}

func TestABudgetThatIsAddedKnowsWhatHasBeenSpent(t *testing.T) {
	i := newRig(t, noon).start(planOf(nil), false)
	i.pay(50)
	i.Book = i.ledger.Open(planOf(budget(50, Month)))
	want(t, "the funds", i.funds(purchase("high", 1)), admission.Spent)
}

func TestRateLimitsHoldInEachPeriod(t *testing.T) {
	for period, length := range lengths {
		for unit, perRequest := range map[Unit]int{Requests: 1, Tokens: 7} {
			r := newRig(t, "2028-02-10T00:00:00Z")
			i := r.start(planOf(nil, Rate{3 * perRequest, unit, period}), false)
			for range 3 {
				for range 3 {
					want(t, "a request within the limit is refused", i.ask(7) != nil, false)
				}
				r.now = r.now.Add(length - time.Millisecond)
				refusal := i.ask(7)
				want(t, "the code", refusal.Code, "rate_limit_exceeded")
				want(t, "the wait", refusal.RetryAfter, time.Millisecond)
				r.now = r.now.Add(time.Millisecond)
				i.exchange()
			}
		}
	}
}

func TestALargeRequestIsPaidOffOverSeconds(t *testing.T) {
	r := newRig(t, noon)
	i := r.start(planOf(nil, Rate{10, Tokens, Second}), false)
	i.ask(35)
	want(t, "the wait", i.ask(1).RetryAfter, 3*time.Second)
	r.now = r.now.Add(2 * time.Second)
	want(t, "refused after 2s", i.ask(1) != nil, true)
	r.now = r.now.Add(time.Second)
	want(t, "refused after 3s", i.ask(1) != nil, false)
}

func TestNothingIsCountedTwiceOrLostWhenTheStoreFails(t *testing.T) {
	r := newRig(t, noon)
	i := r.start(planOf(nil), false)
	for _, fault := range []*bool{&r.store.mute, &r.store.down} {
		*fault = true
		for range 3 {
			i.pay(1)
			i.exchange()
		}
		*fault = false
		i.exchange()
	}
	want(t, "after a restart", r.start(planOf(nil), false).month(), 6)
	r.store.wipe()
	i.pay(1)
	i.exchange()
	want(t, "after the store lost its data", r.start(planOf(nil), false).month(), 7)
}

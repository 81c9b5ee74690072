package qualify

import (
	"math/rand/v2"
	"slices"
	"sort"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
)

const (
	// projectedRequests is enough to see a share of one in a hundred, and to fill any tested capacity.
	projectedRequests = 10_000
	// longestProjection keeps a very low rate within the range of a duration.
	longestProjection = 10_000 * time.Hour
	// allowedRefusals is the share that may be turned away of a class with no objective that applies.
	allowedRefusals = 0.01
)

// tally counts how one class's projected requests fared.
type tally struct {
	class                admission.Class
	requests, turnedAway int
	// late counts the answers that missed each objective.
	late []int
}

// worst returns the share that missed the objective with the least to spare, and the share that may.
func (t *tally) worst() (missed, allowed float64) {
	missed, allowed = float64(t.turnedAway)/float64(t.requests), allowedRefusals
	for i, objective := range t.class.Objectives {
		m, a := float64(t.turnedAway+t.late[i])/float64(t.requests), 1-objective.Percentile/100
		if i == 0 || m/a > missed/allowed {
			missed, allowed = m, a
		}
	}
	return missed, allowed
}

func (t *tally) answered(firstToken time.Duration, outcome admission.Outcome, streamed bool) {
	for i, objective := range t.class.Objectives {
		took := firstToken + t.class.ClientNetwork
		switch objective.Metric {
		case admission.Total:
			took += outcome.Streaming
		case admission.TokenGap:
			took = outcome.LongestGap
		}
		if took > objective.Limit && (streamed || objective.Metric == admission.Total) {
			t.late[i]++
		}
	}
}

// projection plays arrivals through a real router, on simulated time.
type projection struct {
	*outage
	random *rand.Rand
	// agenda is in order of time.
	agenda []event
}

type event struct {
	at time.Time
	do func()
}

// play sends the classes' requests at random times, and answers each with measured times.
func (o *outage) play(rates map[string]float64) map[string]*tally {
	p := &projection{outage: o, random: rand.New(rand.NewPCG(1, 1))}
	overall := 0.0
	for _, class := range o.target.outline.Policy.Classes {
		overall += rates[class.Name]
	}
	length := min(projectedRequests/overall, longestProjection.Seconds())
	tallies := make(map[string]*tally)
	for _, class := range o.target.outline.Policy.Classes {
		if rate := rates[class.Name]; rate > 0 {
			tallies[class.Name] = &tally{class: class, late: make([]int, len(class.Objectives))}
			p.arrivals(tallies[class.Name], rate, length)
		}
	}
	for len(p.agenda) > 0 {
		next := p.agenda[0]
		p.agenda, p.now = p.agenda[1:], next.at
		next.do()
	}
	return tallies
}

func (p *projection) after(wait time.Duration, do func()) {
	at := p.now.Add(wait)
	place := sort.Search(len(p.agenda), func(i int) bool { return p.agenda[i].at.After(at) })
	p.agenda = slices.Insert(p.agenda, place, event{at, do})
}

func (p *projection) arrivals(t *tally, rate, secondsLeft float64) {
	if gap := p.random.ExpFloat64() / rate; gap < secondsLeft {
		p.after(time.Duration(gap*float64(time.Second)), func() {
			p.arrive(t)
			p.arrivals(t, rate, secondsLeft-gap)
		})
	}
}

// arrive follows one request's race until it has a slot or is turned away.
func (p *projection) arrive(t *tally) {
	t.requests++
	var race *admission.Race
	received, decided := p.now, false
	var advance func()
	advance = func() {
		if decided {
			return
		}
		step := race.Next(p.now)
		if step.Action == admission.Wait {
			p.after(max(step.Until.Sub(p.now), time.Millisecond), advance)
			return
		}
		decided = true
		race.Close(p.now)
		if step.Action != admission.Start {
			t.turnedAway++
			return
		}
		p.answer(t, step.Attempt, received)
	}
	request := p.request(t.class.Name, p.random.Uint64())
	request.Wake = func() { p.after(0, advance) }
	race = p.router.Begin(request, p.now)
	advance()
}

func (p *projection) answer(t *tally, attempt *admission.Attempt, received time.Time) {
	got := p.samples[p.random.IntN(len(p.samples))]
	attempt.Connected(true, p.now)
	p.after(got.wait()-got.connecting, func() {
		attempt.FirstToken(p.now)
		t.answered(p.now.Sub(received), got.outcome, p.target.api.Streams())
		p.after(got.streaming(), func() { attempt.Finish(got.outcome, p.now) })
	})
}

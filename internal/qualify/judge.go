package qualify

import (
	"fmt"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// epoch starts the simulated time on which admission is asked.
var epoch = time.Unix(1e9, 0)

// lostHome is the better-placed target whose failure sends its traffic here. No configured name has a space.
const lostHome = "the failed target"

// judge puts measurements before admission's own rules.
type judge struct {
	*Plan
	link admission.Link
}

// outage is a router whose home target has failed, and whose fallback has shown a step's times.
type outage struct {
	judge
	router   *admission.Router
	fallback *admission.Monitor
	samples  []sample
	now      time.Time
}

// stage replays a step's moved requests as the probes of an idle fallback.
func (j judge) stage(s *step, capacity int) (*outage, error) {
	const probeInterval, never = time.Second, 1000 * time.Hour
	fallback := j.target.forAdmission(capacity)
	fallback.Tier, fallback.ProbeInterval = 1, probeInterval
	policy := j.target.outline.Policy
	policy.Targets = []admission.Target{{Name: lostHome, Models: fallback.Models}, fallback}

	// Times are gathered under objectives that nothing misses, or a slow target
	// would be excluded midway and be reported for its dwell rather than its tail.
	lenient := policy
	lenient.Classes = slices.Clone(policy.Classes)
	for i := range lenient.Classes {
		class := &lenient.Classes[i]
		class.Objectives = slices.Clone(class.Objectives)
		for k := range class.Objectives {
			class.Objectives[k].Limit = never
		}
	}
	ledger := new(admission.Ledger)
	o := &outage{judge: j, now: epoch}
	if err := o.bind(ledger, lenient); err != nil {
		return nil, err
	}
	replayed := slices.Concat(s.failed, s.answered)
	slices.SortFunc(replayed, func(a, b sample) int { return a.sent.Compare(b.sent) })
	for _, got := range replayed {
		if got.kind == moved {
			o.now = o.now.Add(2*probeInterval + got.outcome.RetryAfter)
			o.probe(got)
		}
	}

	if err := o.bind(ledger, policy); err != nil {
		return nil, err
	}
	link := j.link
	// Connections are kept warm only to a target that is probed.
	if j.target.ProbeInterval > 0 {
		link.Open = MostConcurrency
	}
	o.fallback.ReportLink(link, o.now)
	home, err := o.router.Monitor(lostHome)
	if err != nil {
		return nil, err
	}
	home.ReportDependency(lostHome, o.now)
	return o, nil
}

func (o *outage) bind(ledger *admission.Ledger, policy admission.Policy) (err error) {
	o.router, err = ledger.Bind(policy, admission.Listener{})
	if err == nil {
		o.fallback, err = o.router.Monitor(o.Target)
	}
	return err
}

func (o *outage) probe(got sample) {
	// Only a model that is in use is probed.
	for _, class := range o.target.outline.Policy.Classes {
		o.router.Begin(o.request(class.Name, 0), o.now).Close(o.now)
	}
	probe, due := o.fallback.NextProbe(o.now)
	if !due {
		return
	}
	if got.failure == nil {
		o.samples = append(o.samples, got)
		o.now = o.now.Add(got.wait() - got.connecting)
		probe.FirstToken(o.now)
	}
	probe.Finish(got.outcome, o.now)
}

func (o *outage) request(class string, conversation uint64) admission.Request {
	return admission.Request{
		Class: class, Model: o.Model, API: o.API, Stream: o.target.api.Streams(),
		PromptTokens: o.PromptTokens, MaxOutput: o.OutputTokens, Conversation: conversation,
		SameRegion: o.target.outline.Classes[class].CrossRegion == config.CrossRegionDeny,
	}
}

// assess gives the gates' verdicts on a conversation that the target has not seen.
func (o *outage) assess(class string) admission.Assessment {
	targets := o.router.Explain(o.request(class, 1), o.now).Targets
	return targets[len(targets)-1]
}

// fitting names the classes that the tail gate would let in on a step's times.
func (j judge) fitting(s *step) (names []string, err error) {
	o, err := j.stage(s, 0)
	if err != nil {
		return nil, err
	}
	for _, class := range j.target.outline.Policy.Classes {
		if !slices.ContainsFunc(o.assess(class.Name).Verdicts, func(v admission.Verdict) bool { return v.Gate == admission.GateTail && v.Code != "" }) {
			names = append(names, class.Name)
		}
	}
	return names, nil
}

// rateFor returns the load under which a class is judged, which is empty when none was given.
func (j judge) rateFor(class string) map[string]float64 {
	if j.rates.Overall > 0 {
		return map[string]float64{class: j.rates.Overall}
	}
	return j.rates.ByClass
}

// stepFor returns the lowest step that is as busy as the load would make the
// target, or else the highest that its capacity allows.
func stepFor(steps []*step, rates map[string]float64, capacity int) *step {
	rate := 0.0
	for _, r := range rates {
		rate += r
	}
	chosen := steps[0]
	for _, s := range steps[1:] {
		if s.level > capacity || rate > 0 && rate*mean(chosen.times(sample.total)).Seconds() <= float64(chosen.level) {
			break
		}
		chosen = s
	}
	return chosen
}

// verdict judges one class on the complete steps.
func (j judge) verdict(class admission.Class, steps []*step, found Finding) Class {
	capacity, rates := found.Capacity, j.rateFor(class.Name)
	if capacity == 0 {
		capacity = steps[len(steps)-1].level
	}
	s := stepFor(steps, rates, capacity)
	o, err := j.stage(s, capacity)
	if err != nil {
		return Class{Name: class.Name, Verdict: Unknown, Reason: err.Error()}
	}
	assessment := o.assess(class.Name)
	c := Class{Name: class.Name, Verdict: Admitted, Rate: rates[class.Name], Concurrency: s.level, Budget: budgetOf(class, assessment.Budget)}
	for _, v := range assessment.Verdicts {
		c.Gates = append(c.Gates, Gate{Gate: v.Gate, Code: v.Code, Reason: v.Reason})
		switch {
		case c.Verdict == Refused:
		case v.Code != "":
			c.Verdict, c.Reason = Refused, fmt.Sprintf("%s gate: %s", v.Gate, v.Reason)
		case v.Gate == admission.GateTail:
			c.Reason = v.Reason
		}
	}
	switch {
	case c.Verdict == Refused:
	case !assessment.Proven:
		c.Verdict = Unknown
	case c.Rate > 0:
		c.underLoad(o.play(rates)[class.Name], capacity, found)
	}
	return c
}

// underLoad refuses a class only for a limit that the test has found.
func (c *Class) underLoad(got *tally, capacity int, found Finding) {
	if got.requests == 0 {
		c.Verdict, c.Reason = Unknown, "its rate is too low beside the others for any request to be projected"
		return
	}
	missed, allowed := got.worst()
	c.MissedPercent = new(100 * missed)
	outcome := fmt.Sprintf("with %d slots, %.1f%% of its requests would be late or turned away, where %.3g%% may be", capacity, 100*missed, 100*allowed)
	switch {
	case found.Limit == RateLimited:
		c.Verdict, c.Reason = Unknown, "its times fit, but the rate limit ended the test, and may not cover this load"
	case missed <= allowed:
		c.Reason += "; " + outcome
	case found.Capacity > 0:
		c.Verdict, c.Reason = Refused, outcome
	default:
		c.Verdict, c.Reason = Unknown, fmt.Sprintf("the load needs more than the %d at once that were tested", capacity)
	}
}

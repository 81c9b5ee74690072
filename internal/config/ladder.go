package config

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
)

const stepNames = "objective, model, async, reply, reject"

// resolve needs the targets to be resolved. d may be nil.
func (d *Degrade) resolve(c checker, class admission.Class, app *Resolved) degrade.Ladder {
	if d == nil {
		return degrade.Ladder{}
	}
	ladder := degrade.Ladder{
		MaxOutput: c.at("cap_output").count(d.CapOutput, 0),
		MaxPrompt: c.at("trim_context").count(d.TrimContext, 0),
	}
	looser := relaxation{inForce: class.Objectives}
	for i, written := range d.Steps {
		at := c.at("steps").index(i)
		step := written.resolve(at, app)
		at.reachable(step, ladder.Steps)
		if step.Kind == degrade.Objective {
			ladder.Steps = looser.add(at, step.Objectives[0], ladder.Steps)
		} else {
			ladder.Steps = append(ladder.Steps, step)
		}
	}
	looser.closeStep()
	if ladder.Empty() {
		c.failf("degrade is empty; remove it, or add some of: cap_output, trim_context, %s", stepNames)
	}
	return ladder
}

func (s DegradeStep) resolve(c checker, app *Resolved) degrade.Step {
	var steps []degrade.Step
	if s.Objective != nil {
		steps = append(steps, degrade.Step{Kind: degrade.Objective, Objectives: []admission.Objective{s.Objective.resolve(c)}})
	}
	if s.Model != nil {
		s.Model.check(c, app)
		steps = append(steps, degrade.Step{Kind: degrade.Model, From: s.Model.From, To: s.Model.To})
	}
	if s.Async != "" {
		if !slices.ContainsFunc(app.Policy.Targets, func(t admission.Target) bool { return !app.Endpoints[t.Name].Passthrough }) {
			c.failf("async needs a target without api_key passthrough, as a job never stores the caller's key; add one, or remove async")
		}
		steps = append(steps, degrade.Step{Kind: degrade.Async, Deadline: c.called("async").positiveDuration(s.Async, 0)})
	}
	if s.Reply != nil {
		steps = append(steps, degrade.Step{Kind: degrade.Reply, Text: c.replyText(*s.Reply)})
	}
	if s.Reject {
		steps = append(steps, degrade.Step{Kind: degrade.Reject})
	}
	if len(steps) != 1 {
		c.failf("a degrade step has %d settings; give each step exactly one of: %s", len(steps), stepNames)
		return degrade.Step{}
	}
	return steps[0]
}

func (c checker) replyText(text string) string {
	if strings.TrimSpace(text) == "" {
		c.failf("reply is empty; give the text of the answer")
	}
	if strings.ContainsRune(text, unicode.ReplacementChar) {
		c.failf("reply has a character that could not be read; save the file as UTF-8")
	}
	return text
}

func (m ModelSwap) check(c checker, app *Resolved) {
	c.called("the model to replace").servedPattern(m.From, app)
	c.called("the model to use").modelName(m.To)
	switch {
	case m.From == m.To:
		c.failf("model swaps %s for itself; name another model to use", m.From)
	case strings.Contains(m.To, "*"):
		c.failf("the model to use is %q; give one exact name", m.To)
	case !app.serves(m.To):
		c.failf("the model to use is %q, which no target serves; add it to a target, or use one of: %s", m.To, strings.Join(app.Models, ", "))
	}
}

// reachable refuses a step whose requests an earlier one takes. Async and
// reject may follow reply, for what text cannot answer, such as embeddings.
func (c checker) reachable(step degrade.Step, before []degrade.Step) {
	for _, earlier := range before {
		switch {
		case earlier.Kind == step.Kind && step.Kind == degrade.Model:
			if earlier.To == step.To && covers(earlier.From, step.From) {
				c.failf("model %s %s is never reached, as model %s %s before it makes the same swap; remove one",
					step.From, step.To, earlier.From, earlier.To)
			}
		case earlier.Kind == step.Kind && step.Kind != degrade.Objective:
			c.failf("the second %s is never reached; remove one", step.Kind)
		case earlier.Kind == degrade.Reject:
			c.failf("%s is never reached, as reject before it ends every request; put reject last", step.Kind)
		case earlier.Kind == degrade.Reply && (step.Kind == degrade.Objective || step.Kind == degrade.Model):
			c.failf("%[1]s comes after reply, which already answers the requests for text; put %[1]s before it", step.Kind)
		}
	}
}

func (o LooserObjective) resolve(c checker) admission.Objective {
	if o.Metric == "" {
		c.failf("objective has no metric; use one of: ttft, total, token_gap")
	}
	c = c.called("objective")
	return admission.Objective{
		Metric:     choose(c.called("objective's metric"), o.Metric, admission.FirstToken, admission.Total, admission.TokenGap),
		Percentile: c.percentile(o.Percentile),
		Limit:      c.positiveDuration(o.Limit, 0),
	}
}

// relaxation gathers objectives into steps. Those that stand together form one
// step, until one repeats a metric and percentile. Each step also keeps what
// earlier ones loosened, so that service never tightens down the ladder.
type relaxation struct {
	// inForce is what applies before the open step, and loosened is the part of it that steps have set.
	inForce, loosened []admission.Objective
	// open holds the objectives written for the latest step, and places holds where.
	open   []admission.Objective
	places []checker
}

func (r *relaxation) add(c checker, o admission.Objective, steps []degrade.Step) []degrade.Step {
	repeats := slices.ContainsFunc(r.open, func(open admission.Objective) bool {
		return open.Metric == o.Metric && open.Percentile == o.Percentile
	})
	if len(steps) == 0 || steps[len(steps)-1].Kind != degrade.Objective || repeats {
		r.closeStep()
		steps = append(steps, degrade.Step{Kind: degrade.Objective})
	}
	r.open, r.places = append(r.open, o), append(r.places, c)
	steps[len(steps)-1].Objectives = replaceMetrics(r.loosened, r.open)
	return steps
}

// closeStep checks the open step as a whole, since it may restate one percentile while it loosens another.
func (r *relaxation) closeStep() {
	for i, o := range r.open {
		replaced := slices.DeleteFunc(slices.Clone(r.inForce), func(old admission.Objective) bool { return old.Metric != o.Metric })
		if len(replaced) == 0 {
			r.places[i].failf("objective loosens %[1]s, but the class has no %[1]s objective; give the class one, or remove this", o.Metric)
		}
		changes := slices.ContainsFunc(replaced, func(old admission.Objective) bool { return !slices.Contains(r.open, old) })
		for _, old := range replaced {
			if o.Percentile >= old.Percentile && o.Limit <= old.Limit && (o != old || !changes) {
				r.places[i].failf("objective %[1]s p%[2]g %[3]s is not looser than the %[1]s p%[4]g %[5]s before it; use a longer time",
					o.Metric, o.Percentile, o.Limit, old.Percentile, old.Limit)
			}
		}
	}
	*r = relaxation{inForce: replaceMetrics(r.inForce, r.open), loosened: replaceMetrics(r.loosened, r.open)}
}

// replaceMetrics returns with, and those of base whose metric it leaves alone, by rising percentile.
func replaceMetrics(base, with []admission.Objective) []admission.Objective {
	merged := slices.Clone(with)
	for _, old := range base {
		if !slices.ContainsFunc(with, func(o admission.Objective) bool { return o.Metric == old.Metric }) {
			merged = append(merged, old)
		}
	}
	slices.SortStableFunc(merged, func(a, b admission.Objective) int { return cmp.Compare(a.Percentile, b.Percentile) })
	return merged
}

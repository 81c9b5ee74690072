package soak

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

var faults = []sim.Fault{
	{Kind: sim.Status, Status: http.StatusInternalServerError},
	{Kind: sim.Status, Status: http.StatusServiceUnavailable},
	{Kind: sim.Status, Status: http.StatusTooManyRequests, RetryAfter: "1"},
	{Kind: sim.Status, Status: http.StatusUnauthorized},
	{Kind: sim.Refuse},
	{Kind: sim.Stall},
	{Kind: sim.StreamError},
	{Kind: sim.Late, Delay: 300 * time.Millisecond},
	{Kind: sim.CutClean},
	{Kind: sim.CutReset},
	{Kind: sim.CutMidEvent},
	{Kind: sim.Freeze},
	{Kind: sim.Hang},
}

func TestSoak(t *testing.T) {
	r := startRig(t)
	r.storm(1, *duration/4, nil)
	before := r.rest()

	// A slow machine goes on until it has seen all of this.
	wanted := []string{cut, resumed, translated, replied, queued, refused, "cap_output", "reloads", "drains"}
	for _, manner := range slices.Concat(patientManners, leavingManners) {
		wanted = append(wanted, string(manner))
	}
	for _, class := range faultyClasses {
		wanted = append(wanted, "class "+class)
	}
	for _, api := range apis {
		wanted = append(wanted, (&call{api: api}).kind(), (&call{api: api, stream: api != embeddings}).kind())
	}
	for _, fault := range faults {
		wanted = append(wanted, nameOf(fault))
	}
	r.storm(2, *duration*3/4, wanted)
	r.wantLevel(before)
	if gjson.Get(r.admin(http.MethodGet, "status"), "spend.tenants.0.month").Float() == 0 || !gjson.Get(r.admin(http.MethodGet, "incidents"), "incidents.0").Exists() {
		t.Error("no spend or no incident is on record")
	}
	if r.counted("job completed") == 0 {
		t.Error("no job was completed")
	}
}

func nameOf(fault sim.Fault) string { return fmt.Sprintf("fault %d/%d", fault.Kind, fault.Status) }

// storm disturbs the proxy under load, then mends everything and collects the jobs.
func (r *rig) storm(round uint64, least time.Duration, wanted []string) {
	random := rand.New(rand.NewPCG(*seed, round))
	stop := r.load(round, append([]string{"resume"}, faultyClasses...), slices.Concat(patientManners, patientManners, leavingManners))
	for began := time.Now(); !r.t.Failed() && (time.Since(began) < least || len(wanted) > 0); {
		if time.Since(began) > least && slices.Contains(wanted, resumed) {
			r.breakAnswers()
		} else {
			r.disturb(random)
		}
		wanted = slices.DeleteFunc(wanted, func(event string) bool { return r.counted(event) > 0 })
		if time.Since(began) > least+giveUp && len(wanted) > 0 {
			r.t.Errorf("never seen: %q", wanted)
		}
	}
	for _, region := range r.regions {
		r.setFault(region, sim.Fault{})
	}
	stop()
	if r.t.Failed() {
		r.t.FailNow()
	}
	r.reload(roomy)
	r.collectJobs()
}

func (r *rig) disturb(random *rand.Rand) {
	pause := func() { time.Sleep(time.Duration(20+random.IntN(80)) * time.Millisecond) }
	defer pause()
	switch draw := random.IntN(20); {
	case draw < 2:
		r.reload(pick(random, []string{roomy, roomy, roomy, tight}))
	case draw < 4:
		drained := r.targets()[random.IntN(len(r.targets())):]
		for _, region := range drained {
			r.admin(http.MethodPost, "targets/"+region.Name()+"/drain")
		}
		pause()
		for _, region := range drained {
			r.admin(http.MethodDelete, "targets/"+region.Name()+"/drain")
		}
		r.count("drains")
	case draw < 11:
		r.setFault(pick(random, r.regions), sim.Fault{})
	default:
		// In turn, so that a short run has them all.
		fault := faults[r.counted("faults")%len(faults)]
		if fault.Kind != sim.Refuse && fault.Kind != sim.Freeze {
			fault.Share, fault.SpareTiny, fault.AfterTokens = pick(random, []float64{0.1, 0.3, 1}), random.IntN(2) == 0, random.IntN(12)
		}
		r.setFault(pick(random, r.regions), fault)
		r.count("faults", nameOf(fault))
	}
}

// breakAnswers brings about what chance seldom does: an answer that breaks while another target can continue it.
func (r *rig) breakAnswers() {
	for _, region := range r.regions {
		r.setFault(region, sim.Fault{Kind: sim.CutClean, Share: 0.3, SpareTiny: true, AfterTokens: 2})
	}
	time.Sleep(100 * time.Millisecond)
}

// setFault allows for a region's port being briefly in use when it listens again.
func (r *rig) setFault(region *sim.Region, fault sim.Fault) {
	r.eventually("setting a fault", func() error { return region.SetFault(fault) })
}

// collectJobs wants every accepted job to end, and a completed one to hold its own whole answer.
func (r *rig) collectJobs() {
	for path, c := range r.jobs.Range {
		var job gjson.Result
		r.eventually("a job ends", func() error {
			if job = gjson.Parse(r.fetch(http.MethodGet, r.proxy.URL()+path.(string))); job.Get("ended_at").Int() == 0 {
				return fmt.Errorf("%s is %s", c, job.Raw)
			}
			return nil
		})
		r.count("job " + job.Get("status").Str)
		if job.Get("status").Str == "completed" {
			if _, err := c.(*call).checkAnswer(job.Get("response.body").Raw, "", false); err != nil {
				r.t.Errorf("the job of %s: %v: %.600s", c, err, job.Raw)
			}
		}
		if r.t.Failed() {
			break
		}
	}
	r.jobs.Clear()
}

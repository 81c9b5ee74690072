package jobs

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/boltstore"
)

var limits = Limits{Keep: 48 * time.Hour, Workers: 4}

// rig is a Service on a real file, and its Runner. A job's model says how it behaves.
type rig struct {
	store.Store
	*testing.T
	service          *Service
	budget           memory.Budget
	ran              chan string
	unwritable, full atomic.Bool
	surveys, stopped atomic.Int32
}

func (r *rig) Survey(ctx context.Context) (store.Survey, error) {
	r.surveys.Add(1)
	return r.Store.Survey(ctx)
}

func (r *rig) Settle(ctx context.Context, l store.Lease, o store.Outcome, now time.Time) error {
	if r.unwritable.Load() {
		return errors.New("no space")
	}
	return r.Store.Settle(ctx, l, o, now)
}

func (r *rig) HasRoom(terms Terms) bool { return terms.Model != "nowhere" && !r.full.Load() }

func (r *rig) Obstacle(terms Terms) string {
	if r.HasRoom(terms) {
		return ""
	}
	return "no room"
}

func (r *rig) OpenAccount() *memory.Account { return r.budget.Account(1 << 20) }

func (r *rig) Run(ctx context.Context, job Submission) Result {
	r.ran <- job.Model
	switch job.Model {
	case "slow":
		<-ctx.Done()
		r.stopped.Add(1)
		return Result{Status: 499}
	case "busy":
		return Result{Verdict: Retry, Status: 429, Body: []byte("later"), RetryAfter: 10 * time.Hour}
	case "panic":
		panic("boom")
	}
	return Result{Status: 200, Body: job.Body}
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, Store: boltstore.New(filepath.Join(t.TempDir(), "db")), ran: make(chan string, 100)}
		r.service = New(r, zap.NewNop())
		defer r.Close()
		defer r.service.Close()
		r.service.Start(func() (Runner, Limits, bool) { return r, limits, true })
		test(r)
	})
}

func (r *rig) submit(model string, priority int) string {
	view, err := r.service.Submit(r.Context(), Submission{
		Terms: Terms{Model: model, Priority: priority}, Owner: "me", IdempotencyKey: model,
		Body: []byte("{\n}"), Deadline: time.Now().Add(24 * time.Hour),
	}, limits)
	r.want(err, nil)
	time.Sleep(time.Second)
	return view.ID
}

func (r *rig) want(got, want any) {
	r.Helper()
	if got != want {
		r.Fatalf("got %v, want %v", got, want)
	}
}

func (r *rig) state(id string) string {
	v, err := r.service.Get(r.Context(), "me", id, nil)
	if err != nil {
		return err.Error()
	}
	if v.Response == nil {
		return fmt.Sprint(v.Status, " ", v.Tries)
	}
	var shown strings.Builder
	r.want(v.WriteJSON(&shown), nil)
	return fmt.Sprintf("%s %d %d %.7s", v.Status, v.Tries, v.Response.StatusCode, gjson.Get(shown.String(), "response.body").Raw)
}

func TestOrderIsByPriorityThenAgeAmongThoseWithRoom(t *testing.T) {
	withRig(t, func(r *rig) {
		r.full.Store(true)
		blocked := r.submit("nowhere", 9)
		r.submit("old", 0)
		r.submit("new", 0)
		r.submit("urgent", 1)
		before := r.surveys.Load()
		time.Sleep(time.Minute)
		r.want(r.surveys.Load(), before)
		r.full.Store(false)
		r.want(<-r.ran+<-r.ran+<-r.ran, "urgentoldnew")
		r.want(r.state(blocked), "queued 0")
	})
}

func TestHowJobsEnd(t *testing.T) {
	for model, want := range map[string]string{
		"good": "completed 1 200 {\n}", "busy": `expired 3 429 "later"`, "panic": `failed 30 500 {"type"`,
	} {
		withRig(t, func(r *rig) {
			id := r.submit(model, 0)
			time.Sleep(25 * time.Hour)
			r.want(r.state(id), want)
			time.Sleep(limits.Keep)
			r.want(r.state(id), ErrNotFound.Error())
		})
	}
}

func TestOnlyTheOwnerRepeatsAndCancels(t *testing.T) {
	withRig(t, func(r *rig) {
		id := r.submit("slow", 0)
		r.want(r.submit("slow", 0), id)
		_, err := r.service.Find(r.Context(), "me", "slow", [32]byte{1}, nil)
		r.want(err, ErrKeyReused)
		_, err = r.service.Find(r.Context(), "you", "slow", [32]byte{}, nil)
		r.want(err, ErrNotFound)
		_, err = r.service.Cancel(r.Context(), "you", id, nil)
		r.want(err, ErrNotFound)
		for range 2 {
			view, _ := r.service.Cancel(r.Context(), "me", id, nil)
			synctest.Wait()
			r.want(view.Status, store.Cancelled)
			r.want(r.stopped.Load(), int32(1))
		}
	})
}

func TestACancellationElsewhereIsSeenAtRenewal(t *testing.T) {
	withRig(t, func(r *rig) {
		_, err := r.Cancel(r.Context(), r.submit("slow", 0), time.Now())
		r.want(err, nil)
		time.Sleep(renewEvery)
		r.want(r.stopped.Load(), int32(1))
	})
}

func TestAResultWaitsForTheDiskAndCloseRequeues(t *testing.T) {
	withRig(t, func(r *rig) {
		r.unwritable.Store(true)
		good, slow := r.submit("good", 0), r.submit("slow", 0)
		time.Sleep(10 * leaseTerm)
		r.want(r.service.Stats().Error, "no space")
		r.unwritable.Store(false)
		time.Sleep(leaseTerm)
		r.want(r.service.Stats().Error, "")
		r.want(r.state(good), "completed 1 200 {\n}")
		r.service.Close()
		r.want(r.state(slow), "queued 0")
	})
}

package storetest

import (
	"bytes"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

func empty(s *suite) {
	s.holdsNoJobs()
	s.noneReady("q")
	_, err := s.store.Get(s.ctx, "a")
	s.is(err, store.ErrNotFound)
	_, err = s.store.Find(s.ctx, "key")
	s.is(err, store.ErrNotFound)
	_, err = s.store.Cancel(s.ctx, "a", s.now)
	s.is(err, store.ErrNotFound)
	_, err = s.store.Sweep(s.ctx, s.now)
	s.ok(err)
}

func lifeOfAJob(s *suite) {
	queue := `{"model":"é` + strings.Repeat("m", 40_000) + `"}`
	payload, response := strings.Repeat("\x00\xff\n", 400_000), "\xfe\x00answer"
	want := s.job("a", queue)
	job, err := s.store.Submit(s.ctx, want, []byte(payload), store.Limits{})
	s.ok(err)
	want.Status = store.Queued
	s.sameJob(job, want)
	s.onlyQueue(store.Queue{Name: queue, Queued: 1, Next: want.Created, Oldest: want.Created})
	s.equal("bytes", s.survey().Bytes, store.Size(queue, len(payload), 0))

	claim := s.claim(queue, "a")
	want.Status, want.Tries = store.Running, 1
	s.sameJob(claim.Job, want)
	s.equal("the payload being whole", string(claim.Payload) == payload, true)
	s.onlyQueue(store.Queue{Name: queue, Running: 1})
	s.noneReady(queue)

	s.now = s.now.Add(time.Second)
	s.ok(s.settle(claim, store.Completed, 200, response))
	want.Status, want.StatusCode, want.ResponseSize, want.Ended = store.Completed, 200, len(response), s.now
	s.sameJob(s.stands("a", store.Completed, 200, response), want)
	s.equal("the number of queues", len(s.survey().Queues), 0)
	s.equal("bytes", s.survey().Bytes, store.Size(queue, 0, len(response)))

	s.sweepJustBefore(want.Ended.Add(keep))
	s.stands("a", store.Completed, 200, response)
	s.sweepTo(want.Ended.Add(keep))
	_, err = s.store.Get(s.ctx, "a")
	s.is(err, store.ErrNotFound)
	s.holdsNoJobs()
}

func order(s *suite) {
	s.submit("z", "q")
	s.submit("other", "r")
	second := s.submit("y", "q")
	s.now = s.now.Add(-time.Millisecond) // the next is created at the same time
	s.submit("x", "q")
	s.ok(s.settle(s.claim("r", "other"), store.Failed, 400, "no"))
	s.claim("q", "z")
	s.onlyQueue(store.Queue{Name: "q", Queued: 2, Running: 1, Next: second.Created, Oldest: second.Created})
	s.claim("q", "y")
	s.claim("q", "x")
	s.noneReady("q")
}

func retry(s *suite) {
	first, second := s.submit("a", "q"), s.submit("b", "q")
	ready := s.now.Add(time.Minute)
	s.ok(s.store.Settle(s.ctx, s.claim("q", "a").Lease,
		store.Outcome{Status: store.Queued, StatusCode: 503, Response: []byte("busy"), NotBefore: ready}, s.now))
	s.onlyQueue(store.Queue{Name: "q", Queued: 2, Next: second.Created, Oldest: first.Created})
	s.equal("bytes", s.survey().Bytes, store.Size("q", 1, 4)+store.Size("q", 1, 0))
	s.ok(s.settle(s.claim("q", "b"), store.Completed, 200, ""))
	s.onlyQueue(store.Queue{Name: "q", Queued: 1, Oldest: first.Created})
	s.sweepJustBefore(ready)
	s.noneReady("q")

	s.sweepTo(ready)
	s.onlyQueue(store.Queue{Name: "q", Queued: 1, Next: first.Created, Oldest: first.Created})
	claim := s.claim("q", "a")
	s.equal("tries and payload", []any{claim.Job.Tries, string(claim.Payload)}, []any{2, "a"})
	s.ok(s.store.Settle(s.ctx, claim.Lease, store.Outcome{Status: store.Queued, Uncounted: true}, s.now))
	s.equal("tries", s.stands("a", store.Queued, 503, "busy").Tries, 1)
	s.ok(s.settle(s.claim("q", "a"), store.Completed, 204, ""))
	s.stands("a", store.Completed, 204, "")
	s.equal("bytes", s.survey().Bytes, 2*store.Size("q", 0, 0))
}

func fencing(s *suite) {
	s.submit("a", "q")
	stale := s.claim("q", "a")
	refused := func(claim store.Claim) {
		s.Helper()
		s.is(s.store.Renew(s.ctx, claim.Lease, s.now, term), store.ErrLeaseLost)
		s.is(s.settle(claim, store.Failed, 500, "stale"), store.ErrLeaseLost)
		s.is(s.settle(claim, store.Queued, 503, "stale"), store.ErrLeaseLost)
	}
	s.sweepTo(s.now.Add(term))
	refused(stale)
	s.stands("a", store.Queued, 0, "")

	claim, err := s.peer().Claim(s.ctx, "q", s.now, term)
	s.ok(err)
	s.equal("tries", claim.Job.Tries, 2)
	refused(stale)
	s.ok(s.settle(claim, store.Completed, 200, "fresh"))
	refused(stale)
	refused(claim)
	s.stands("a", store.Completed, 200, "fresh")

	// A try that was taken back has a token of its own too.
	s.submit("b", "q")
	stale = s.claim("q", "b")
	s.ok(s.store.Settle(s.ctx, stale.Lease, store.Outcome{Status: store.Queued, Uncounted: true}, s.now))
	s.claim("q", "b")
	refused(stale)
}

func renewal(s *suite) {
	s.submit("a", "q")
	claim := s.claim("q", "a")
	for range 3 {
		s.sweepJustBefore(s.now.Add(term))
		s.ok(s.store.Renew(s.ctx, claim.Lease, s.now, term))
	}
	s.now = s.now.Add(2 * term) // lapsed, but not swept
	s.ok(s.store.Renew(s.ctx, claim.Lease, s.now, term))
	end := s.now.Add(term)
	s.sweepJustBefore(end)
	s.stands("a", store.Running, 0, "")
	s.sweepTo(end)
	s.stands("a", store.Queued, 0, "")
}

func cancellation(s *suite) {
	peer := s.peer()
	cancel := func(id string, want bool) {
		s.Helper()
		ended, err := peer.Cancel(s.ctx, id, s.now)
		s.ok(err)
		s.equal("ended", ended, want)
	}
	for _, id := range []string{"done", "running", "waiting", "ready", "left"} {
		s.submit(id, "q")
	}
	left := s.now
	s.ok(s.settle(s.claim("q", "done"), store.Completed, 200, "ok"))
	running := s.claim("q", "running")
	s.ok(s.store.Settle(s.ctx, s.claim("q", "waiting").Lease, store.Outcome{Status: store.Queued, NotBefore: s.now.Add(time.Second)}, s.now))

	cancel("done", false)
	for _, id := range []string{"running", "waiting", "ready"} {
		cancel(id, true)
		cancel(id, false)
	}
	s.is(s.store.Renew(s.ctx, running.Lease, s.now, term), store.ErrLeaseLost)
	s.is(s.settle(running, store.Completed, 200, "late"), store.ErrLeaseLost)
	s.sweepTo(s.now.Add(2 * term))
	s.stands("done", store.Completed, 200, "ok")
	for _, id := range []string{"running", "waiting", "ready"} {
		s.equal("the end", s.stands(id, store.Cancelled, 0, "").Ended.UnixMilli(), left.UnixMilli())
	}
	s.onlyQueue(store.Queue{Name: "q", Queued: 1, Next: left, Oldest: left})
	s.equal("bytes", s.survey().Bytes, store.Size("q", 0, 2)+3*store.Size("q", 0, 0)+store.Size("q", 4, 0))
	s.claim("q", "left")
	s.noneReady("q")
}

func deadline(s *suite) {
	first := s.submit("waiting", "q")
	s.submit("running", "q")
	last := s.submit("ready", "q")
	s.ok(s.store.Settle(s.ctx, s.claim("q", "waiting").Lease,
		store.Outcome{Status: store.Queued, StatusCode: 429, Response: []byte("later"), NotBefore: s.now.Add(9 * lifetime)}, s.now))
	running, err := s.store.Claim(s.ctx, "q", s.now, 2*lifetime)
	s.ok(err)

	s.sweepJustBefore(first.Deadline)
	s.stands("waiting", store.Queued, 429, "later")
	s.equal("jobs expired", s.sweepTo(last.Deadline), 2)
	s.stands("waiting", store.Expired, 429, "later")
	s.stands("ready", store.Expired, 0, "")
	s.noneReady("q")
	// A running job is its worker's to end, for as long as the lease holds.
	s.ok(s.store.Renew(s.ctx, running.Lease, s.now, term))
	s.equal("jobs expired", s.sweepTo(s.now.Add(term)), 1)
	s.stands("running", store.Expired, 0, "")
	s.sweepTo(s.now.Add(keep))
	s.holdsNoJobs()
}

func restart(s *suite) {
	s.submit("done", "q")
	s.submit("running", "q")
	s.submit("ready", "r")
	s.ok(s.settle(s.claim("q", "done"), store.Completed, 200, "ok"))
	stale := s.claim("q", "running")
	bytes := s.survey().Bytes
	s.reopen()
	if s.store.Shared() {
		s.stands("running", store.Running, 0, "") // its worker may be alive
		s.sweepTo(s.now.Add(term))
	}
	s.stands("done", store.Completed, 200, "ok")
	s.equal("bytes", s.survey().Bytes, bytes)
	s.equal("tries", s.claim("q", "running").Job.Tries, 2)
	s.is(s.settle(stale, store.Completed, 200, "stale"), store.ErrLeaseLost)
	s.equal("the payload", string(s.claim("r", "ready").Payload), "ready")
}

func largeBodies(s *suite) {
	payload := bytes.Repeat([]byte("0123456"), 100_000)
	_, err := s.store.Submit(s.ctx, s.job("a", "q"), payload, store.Limits{})
	s.ok(err)
	s.equal("the next job's size", s.survey().Queues[0].NextSize, len(payload))
	for _, response := range []string{strings.Repeat("longer.", 200_000), "short", strings.Repeat("x", 512<<10)} {
		claim := s.claim("q", "a")
		s.equal("the payload's wholeness", bytes.Equal(claim.Payload, payload), true)
		s.ok(s.settle(claim, store.Queued, 500, response))
		s.reopen()
		s.stands("a", store.Queued, 500, response)
	}
}

func deletion(s *suite) {
	s.submit("a", "q")
	s.ok(s.store.Delete(s.ctx, "a"))
	s.ok(s.store.Settle(s.ctx, s.claim("q", "a").Lease, store.Outcome{Status: store.Failed, Damaged: true}, s.now))
	_, err := s.store.Response(s.ctx, "a")
	s.is(err, store.ErrDamaged)
	for range 2 {
		s.ok(s.store.Delete(s.ctx, "a"))
	}
	s.holdsNoJobs()
}

package pipeline

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// jobStoreTime is how long a request about a job waits for the store.
	jobStoreTime = 5 * time.Second
	// fullPause is the Retry-After when no more jobs fit.
	fullPause             = 30 * time.Second
	longestIdempotencyKey = 255
)

// jobOffer is a request whose caller takes a 202, in a class that can give one.
type jobOffer struct {
	*input
	// wait is how long the caller would rather wait for an answer, and deadline how long a job may take.
	wait, deadline time.Duration
	key            string
}

// offerJob returns nil for a request that cannot become a job.
func offerJob(in *input) *jobOffer {
	steps := in.terms.rules.Ladder.Steps
	at := slices.IndexFunc(steps, func(step degrade.Step) bool { return step.Kind == degrade.Async })
	if at < 0 || in.request.Model == "" {
		return nil
	}
	async, wait := readPrefer(in.original.Header["Prefer"])
	if !async {
		return nil
	}
	return &jobOffer{input: in, wait: wait, deadline: steps[at].Deadline, key: strings.Trim(in.original.Header.Get("Idempotency-Key"), `"`)}
}

// readPrefer follows RFC 7240: preferences may span lines, and those not understood are ignored.
func readPrefer(lines []string) (async bool, wait time.Duration) {
	for preference := range strings.SplitSeq(strings.Join(lines, ","), ",") {
		preference, _, _ = strings.Cut(preference, ";")
		name, value, _ := strings.Cut(preference, "=")
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "respond-async":
			async = true
		case "wait":
			seconds, _ := strconv.ParseUint(strings.Trim(value, "\" \t"), 10, 31)
			wait = time.Duration(seconds) * time.Second
		}
	}
	return async, wait
}

// waitUntil is when a job is better than a wait for room. It is zero if only the caller's own key could run the request.
func (o *jobOffer) waitUntil() time.Time {
	keyless := o.terms.Request
	keyless.Credential = 0
	if o.Router.Home(keyless) == "" {
		return time.Time{}
	}
	return o.terms.Received.Add(o.wait)
}

// answerRepeat answers a repeat of a request that became a job: run live, it would be done twice.
func (o *jobOffer) answerRepeat(reply *reply) (repeated bool, problem *wire.Problem) {
	if len(o.key) > longestIdempotencyKey {
		return false, wire.NewProblem(http.StatusBadRequest, "invalid_header", "Idempotency-Key is longer than %d bytes.", longestIdempotencyKey)
	}
	if o.key == "" {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(o.original.Context(), jobStoreTime)
	defer cancel()
	room := o.resultRoom()
	defer room.Release()
	job, err := o.Jobs.Find(ctx, o.jobOwner(), o.key, o.fingerprint(), room)
	if errors.Is(err, jobs.ErrNotFound) {
		return false, nil
	}
	return true, o.accept(reply, job, err)
}

func (o *jobOffer) fingerprint() [sha256.Size]byte {
	digest := sha256.New()
	digest.Write([]byte(o.request.API.Path + "\n"))
	digest.Write(o.payload.request.Body())
	return [sha256.Size]byte(digest.Sum(nil))
}

// queue stores the request as the caller sent it, uncapped and untrimmed, and answers 202.
// It does not serve when only the caller's own key, which is never stored, could run the job.
func (o *jobOffer) queue(reply *reply, confined admission.Request) (served bool, problem *wire.Problem) {
	terms, runnable := o.storedTerms(confined)
	if !runnable {
		return false, nil
	}
	room := o.Memory.Account(o.Config.MaxMemory).Beside(o.payload.buffer)
	defer room.Release()
	if !room.Need(len(o.payload.request.Body())) {
		return true, o.accept(reply, jobs.View{}, jobs.ErrNoMemory)
	}
	ctx, cancel := context.WithTimeout(o.original.Context(), jobStoreTime)
	defer cancel()
	job, err := o.Jobs.Submit(ctx, jobs.Submission{
		Terms: terms, Owner: o.jobOwner(), IdempotencyKey: o.key, Fingerprint: o.fingerprint(),
		Host: o.original.Host, Query: forwardedQuery(o.original), Header: forwardedOf(o.original.Header, nil),
		Body: o.payload.request.Unstreamed(), Memory: room, Deadline: time.Now().Add(o.deadline),
	}, jobs.Limits(o.Config.Jobs))
	return true, o.accept(reply, job, err)
}

func (o *jobOffer) accept(reply *reply, job jobs.View, err error) *wire.Problem {
	if err != nil {
		reply.degrade()
		return o.jobProblem(err)
	}
	header := http.Header{"Location": {o.locationOf(job.ID)}, "Preference-Applied": {"respond-async"}, "Cache-Control": {"no-store"}}
	reply.serve(degrade.Async, telemetry.Queued, http.StatusAccepted, header, nil)
	_ = job.WriteJSON(reply) // a client that has left needs no answer
	return nil
}

// locationOf is a job's path as its caller must write it.
func (in *input) locationOf(id string) string {
	return (&url.URL{Path: path.Join("/", in.prefix, jobsPath, id)}).EscapedPath()
}

// serveJob reads or cancels a job for its owner.
func serveJob(in *input, reply *reply, id string) *wire.Problem {
	act := in.Jobs.Get
	if in.original.Method == http.MethodDelete {
		act = in.Jobs.Cancel
	}
	ctx, cancel := context.WithTimeout(in.original.Context(), jobStoreTime)
	defer cancel()
	room := in.resultRoom()
	defer room.Release()
	job, err := act(ctx, in.jobOwner(), id, room)
	if err != nil {
		return in.jobProblem(err)
	}
	reply.send(http.StatusOK, http.Header{"Cache-Control": {"no-store"}}, nil)
	_ = job.WriteJSON(reply) // a client that has left needs no answer
	return nil
}

// resultRoom is for a result on its way to a client. It leaves half of the memory to requests, however slowly results are read.
func (g *Gateway) resultRoom() *memory.Account { return g.Memory.Account(g.Config.MaxMemory / 2) }

func (in *input) jobOwner() string {
	return in.caller.jobOwner(in.original.Header, in.Config.ClientKeyHeader)
}

func (in *input) jobProblem(err error) *wire.Problem {
	switch {
	case errors.Is(err, jobs.ErrNotFound):
		return wire.NewProblem(http.StatusNotFound, "job_not_found", "There is no such job for this caller. Its result may have expired.")
	case errors.Is(err, jobs.ErrKeyReused):
		return wire.NewProblem(http.StatusUnprocessableEntity, "idempotency_key_reused", "This Idempotency-Key belongs to a job with another body.")
	case errors.Is(err, jobs.ErrNoMemory):
		return upstream.OwnProblem(err)
	case errors.Is(err, jobs.ErrFull):
		problem := wire.NewProblem(http.StatusTooManyRequests, "jobs_full", "No target has room, and no more jobs can be kept.")
		problem.RetryAfter = fullPause
		return problem
	}
	return in.storeProblem(in.id, err)
}

package pipeline

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/jobs"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// jobStoreTime is how long a request about a job waits for the store.
	jobStoreTime = 5 * time.Second
	// fullPause is the Retry-After when no more jobs fit.
	fullPause             = 30 * time.Second
	longestIdempotencyKey = 255
)

// readJobWishes notes whether the caller takes a 202, and answers a repeat of a
// request that became a job: run live, it would be done twice.
func (c *call) readJobWishes() (repeated bool, problem *wire.Problem) {
	if _, ok := c.asyncStep(); !ok || c.request.Model == "" {
		return false, nil
	}
	var wait time.Duration
	if c.wantsJob, wait = readPrefer(c.original.Header["Prefer"]); !c.wantsJob {
		return false, nil
	}
	keyless := c.terms
	if keyless.Credential = 0; c.Router.Home(keyless) != "" {
		c.terms.WaitUntil = c.terms.Received.Add(wait)
	}
	key := c.idempotencyKey()
	if len(key) > longestIdempotencyKey {
		return false, wire.NewProblem(http.StatusBadRequest, "invalid_header", "Idempotency-Key is longer than %d bytes.", longestIdempotencyKey)
	} else if key == "" {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(c.original.Context(), jobStoreTime)
	defer cancel()
	job, err := c.Jobs.Find(ctx, c.jobOwner(), key, c.fingerprint())
	if errors.Is(err, jobs.ErrNotFound) {
		return false, nil
	}
	return true, c.accept(job, err)
}

func (c *call) asyncStep() (degrade.Step, bool) {
	for _, step := range c.rules.Ladder.Steps {
		if step.Kind == degrade.Async {
			return step, true
		}
	}
	return degrade.Step{}, false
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

func (c *call) idempotencyKey() string {
	return strings.Trim(c.original.Header.Get("Idempotency-Key"), `"`)
}

func (c *call) fingerprint() [sha256.Size]byte {
	digest := sha256.New()
	digest.Write([]byte(c.request.API.Path + "\n"))
	digest.Write(c.payload.request.Body())
	return [sha256.Size]byte(digest.Sum(nil))
}

// jobTerms leaves out the targets whose window the prompt cannot fit. Jobs with
// equal terms share a queue, in which one that needs more would hold up the rest.
func (c *call) jobTerms() admission.Request {
	terms := c.confinedTerms()
	terms.Credential, terms.PromptTokens = 0, c.request.PromptTokens
	if here := c.Config.Policy.LocalRegion; terms.SameRegion && here != "" {
		// Another instance, or a later configuration, may stand in another region.
		terms.Requirements = append(slices.Clip(terms.Requirements), admission.Requirement{Key: "region", Values: []string{here}})
	}
	targets := c.Router.Explain(terms, time.Now()).Targets
	tooSmall := func(a admission.Assessment) bool { return a.Verdicts[0].Code == "context_window" }
	if slices.ContainsFunc(targets, tooSmall) {
		allowed := terms.Only
		terms.Only = []string{}
		for _, target := range targets {
			if !tooSmall(target) && (allowed == nil || slices.Contains(allowed, target.Target)) {
				terms.Only = append(terms.Only, target.Target)
			}
		}
	}
	return terms
}

// queue stores the request as the caller sent it, uncapped and untrimmed, and answers 202.
// It does not serve when only the caller's own key, which is never stored, could run the job.
func (c *call) queue(deadline time.Duration) (served bool, problem *wire.Problem) {
	if !c.wantsJob {
		return false, nil
	}
	terms := c.jobTerms()
	if c.Router.Home(terms) == "" {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(c.original.Context(), jobStoreTime)
	defer cancel()
	return true, c.accept(c.Jobs.Submit(ctx, jobs.Submission{
		Terms: jobs.Terms{
			Route: c.Name, Tenant: c.record.Tenant, Class: terms.Class, Model: terms.Model, Path: wire.Prefix + c.request.API.Path,
			Priority: c.rules.Admission.Priority, Requirements: terms.Requirements, SameRegion: terms.SameRegion, OptedIn: c.optedIn,
			NoFailover: terms.NoFailover, Only: terms.Only,
		},
		Owner: c.jobOwner(), IdempotencyKey: c.idempotencyKey(), Fingerprint: c.fingerprint(),
		Host: c.original.Host, Query: c.query(c.original), Header: forwardedOf(c.original.Header, nil),
		Body: bytes.Clone(c.payload.request.Unstreamed()), Deadline: time.Now().Add(deadline),
	}, jobs.Limits(c.Config.Jobs)))
}

func (c *call) accept(job jobs.View, err error) *wire.Problem {
	if err != nil {
		c.record.Degraded = nil
		return c.jobProblem(err)
	}
	c.record.Degraded, c.record.Outcome = []string{string(degrade.Async)}, telemetry.Queued
	header := c.writer.Header()
	c.sign(header)
	header.Set("Location", jobsPath+job.ID)
	header.Set("Preference-Applied", "respond-async")
	return c.writeJob(http.StatusAccepted, job)
}

// serveJob reads or cancels a job for its owner.
func (c *call) serveJob(id string) *wire.Problem {
	act := c.Jobs.Get
	if method := c.original.Method; method == http.MethodDelete {
		act = c.Jobs.Cancel
	} else if method != http.MethodGet {
		return c.wrongMethod(http.MethodGet, http.MethodDelete)
	}
	ctx, cancel := context.WithTimeout(c.original.Context(), jobStoreTime)
	defer cancel()
	job, err := act(ctx, c.jobOwner(), id)
	if err != nil {
		return c.jobProblem(err)
	}
	return c.writeJob(http.StatusOK, job)
}

func (c *call) writeJob(status int, job jobs.View) *wire.Problem {
	body, err := json.Marshal(job)
	if err != nil {
		return c.storeProblem(err)
	}
	c.writer.Header().Set("Cache-Control", "no-store")
	c.writeJSON(status, body)
	return nil
}

func (c *call) jobProblem(err error) *wire.Problem {
	switch {
	case errors.Is(err, jobs.ErrNotFound):
		return wire.NewProblem(http.StatusNotFound, "job_not_found", "There is no such job for this caller. Its result may have expired.")
	case errors.Is(err, jobs.ErrKeyReused):
		return wire.NewProblem(http.StatusUnprocessableEntity, "idempotency_key_reused", "This Idempotency-Key belongs to a job with another body.")
	case errors.Is(err, jobs.ErrFull):
		problem := wire.NewProblem(http.StatusTooManyRequests, "jobs_full", "No target has room, and no more jobs can be kept.")
		problem.RetryAfter = fullPause
		return problem
	}
	return c.storeProblem(err)
}

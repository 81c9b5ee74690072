// Package operatortest gives tests a real ledger and history behind the admin
// routes, and plays requests through them on simulated time.
package operatortest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/incident"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// TwoRegions is a configuration in which the word "secret" marks what no report may show. Nothing is sent to its URLs.
const TwoRegions = `{
	"local_region": "us-east",
	"targets": {
		"own": {"url": "http://127.0.0.1:1/v1?key=secret", "provider": "vllm", "capacity": 64, "models": [{"name": "llama"}]},
		"hosted": {"url": "http://127.0.0.1:2/secret/v1", "region": "eu-west", "api_key": "secret", "models": [{"name": "llama"}]}
	},
	"classes": {"chat": {"ttft": {"p95": "800ms"}, "client_network": "20ms"}, "batch": {"total": {"p95": "5m"}}}
}`

// Backend is an operator.Backend. Change its fields only between calls.
type Backend struct {
	status.Inputs
	// Explained is the last request that Explain was given, and ExplainedBody its body.
	Explained     *http.Request
	ExplainedBody string
	// DrainError, if set, fails every drain.
	DrainError error
	// Reports and ReportsError are what Incidents gives.
	Reports      []incident.Report
	ReportsError error

	mu     sync.Mutex
	now    time.Time
	played int
}

// New binds the JSON form of the app.
func New(t testing.TB, options string) *Backend {
	t.Helper()
	var parsed config.Options
	if err := json.Unmarshal([]byte(options), &parsed); err != nil {
		t.Fatal(err)
	}
	resolved, err := config.Resolve(&parsed)
	if err != nil {
		t.Fatal(err)
	}
	b := &Backend{now: time.Now().Truncate(time.Minute)}
	book := b.openBook(t, resolved.Spend)
	router, err := new(admission.Ledger).Bind(book.Fund(resolved.Policy), admission.Listener{OnDecision: b.Decide})
	if err != nil {
		t.Fatal(err)
	}
	b.Inputs = status.Inputs{Config: resolved, Router: router, Book: book, History: new(history.History), Store: status.Store{Kind: "file"}}
	return b
}

// Serve starts the admin routes, with errors written as Caddy writes them, and returns their address.
func Serve(t testing.TB, backend operator.Backend) string {
	handler := operator.Handler(func() (operator.Backend, bool) { return backend, backend != nil })
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := handler.ServeHTTP(w, r); err != nil {
			refusal, _ := errors.AsType[caddy.APIError](err)
			w.WriteHeader(cmp.Or(refusal.HTTPStatus, http.StatusInternalServerError))
			_ = json.NewEncoder(w).Encode(caddy.APIError{Message: refusal.Error()})
		}
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// Now is the simulated time.
func (b *Backend) Now() time.Time { return b.advance(0) }

func (b *Backend) advance(d time.Duration) time.Time {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.now = b.now.Add(d)
	return b.now
}

// Begin starts a race for a streamed request.
func (b *Backend) Begin(model, class string) *admission.Race {
	b.played++
	now := b.Now()
	return b.Router.Begin(admission.Request{Class: class, Model: model, API: "chat", Stream: true, PromptTokens: 20, Conversation: uint64(b.played), Received: now}, now)
}

// Play sends streamed requests, one after another. The broken targets fail at
// once, and the others take 200 ms. The requests' ids count from 1.
func (b *Backend) Play(count int, model, class string, broken ...string) {
	const answerTime = 200 * time.Millisecond
	for range count {
		race := b.Begin(model, class)
		record := telemetry.Request{ID: strconv.Itoa(b.played), Received: b.Now(), API: "chat", Class: class, Stream: true, Outcome: telemetry.Failed}
		record.Model, _ = b.Router.Pattern(model)
		for step := race.Next(b.Now()); step.Action == admission.Start; step = race.Next(b.Now()) {
			attempt, result := step.Attempt, admission.Failed
			attempt.Connected(true, b.Now())
			if !slices.Contains(broken, attempt.Target()) {
				attempt.FirstToken(b.advance(answerTime))
				result, record.Outcome, record.Target, record.FirstToken = admission.Completed, telemetry.Answered, attempt.Target(), telemetry.InMillis(answerTime)
			}
			attempt.Finish(admission.Outcome{Result: result, OutputTokens: 10}, b.Now())
			record.Attempts = append(record.Attempts, telemetry.Attempt{Target: attempt.Target(), Result: result})
		}
		race.Close(b.Now())
		record.Total = record.FirstToken
		b.Inputs.History.AddRequest(&record)
		b.advance(50 * time.Millisecond)
	}
}

// Status reports at the simulated time.
func (b *Backend) Status(time.Time) status.Report { return status.Build(b.Inputs, b.Now()) }

// Explain takes the class from the query, or else from the header X-Class.
func (b *Backend) Explain(r *http.Request) (status.Explanation, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return status.Explanation{}, err
	}
	b.Explained, b.ExplainedBody = r, string(body)
	api := wire.Lookup(r.URL.Path)
	if api == nil {
		return status.Explanation{}, operator.Errorf(http.StatusNotFound, "no such API")
	}
	read, problem := wire.ReadRequest(api, body)
	if problem != nil {
		return status.Explanation{}, operator.Errorf(http.StatusBadRequest, "%s", problem.Message)
	}
	query, now := r.URL.Query(), b.Now()
	request := admission.Request{
		Class: cmp.Or(query.Get("class"), r.Header.Get("X-Class"), config.DefaultClass),
		Model: read.Model, API: api.Name, Stream: read.Stream, Received: now,
	}
	return status.Explain(request.Class, query.Get("tenant"), b.Router.Explain(request, now), request, b.Config), nil
}

// Drain implements operator.Backend.
func (b *Backend) Drain(_ context.Context, target string, drained bool) error {
	if b.DrainError == nil {
		b.Router.Drain(target, drained, b.Now())
	}
	return b.DrainError
}

// Faults implements operator.Backend.
func (b *Backend) Faults() *upstream.Faults { return b.Inputs.Faults }

// History implements operator.Backend.
func (b *Backend) History() *history.History { return b.Inputs.History }

// Decide implements operator.Backend.
func (b *Backend) Decide(decision admission.Decision) { b.Inputs.History.AddDecision(decision) }

// Incidents implements operator.Backend.
func (b *Backend) Incidents(context.Context) ([]incident.Report, error) {
	return b.Reports, b.ReportsError
}

package pipeline_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

var (
	asyncClass = classBlock("default", "total p95 30s", ladder("cap_output 5", "async 1h", "reject"))
	async      = []string{"Prefer", "respond-async"}
)

// queued asserts a 202 and returns the job's path.
func (r reply) queued() string {
	r.t.Helper()
	if r.status != http.StatusAccepted {
		r.t.Fatalf("status %d, want 202: %.300s", r.status, r.body)
	}
	r.has("Preference-Applied", "respond-async").has("LLM-Degraded", "async").has("Location", "/v1/jobs/"+gjson.Get(r.body, "id").Str)
	return r.header.Get("Location")
}

func (p *proxy) awaitJob(path, status string, header ...string) (job reply) {
	p.t.Helper()
	eventually(p.t, "the job is "+status, func() bool {
		job = p.do(http.MethodGet, path, nil, header...)
		return gjson.Get(job.body, "status").Str == status
	})
	return job
}

func (p *proxy) drain(method, target string) {
	p.t.Helper()
	if got := p.ask(method, "/llm_failover/targets/"+target+"/drain", ""); got.status >= http.StatusMultipleChoices {
		p.t.Fatalf("%s of a drain: %d %s", method, got.status, got.body)
	}
}

func TestAJobIsMadeOnlyWhenAskedAndRunsInFullOnceThereIsRoom(t *testing.T) {
	a := newTarget(t, answersInKind("a"))
	p := startSite(t, "llm_proxy {\nheader_up X-Team blue\n}", noProbes+a.block("a")+asyncClass)
	p.chat(async...).from("a", 1)
	p.drain(http.MethodPost, "a")
	p.chat().fails(http.StatusServiceUnavailable, "service_degraded")
	job := p.chat("Prefer", "return=minimal", "Prefer", `wait="0", Respond-Async; x`, "Anthropic-Beta", "kept").queued()
	p.do(http.MethodGet, job, nil).holds("status", "queued")

	p.drain(http.MethodDelete, "a")
	p.awaitJob(job, "completed").holds("response.status_code", "200").holds("response.body.choices.0.message.content", "a")
	wantRequests(t, a, 2)
	if run := a.seen()[1]; lastBody(a).Get("stream").Bool() || lastBody(a).Get("max_tokens").Exists() || run.Header.Get("X-Team")+run.Header.Get("Anthropic-Beta") != "bluekept" {
		t.Errorf("the job was sent as %v %s", run.Header, run.body)
	}
}

func TestWaitBoundsTheWaitForALiveSlot(t *testing.T) {
	started, release := make(chan struct{}, 9), make(chan struct{})
	a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
		send(w, delta("a"))
		started <- struct{}{}
		select {
		case <-release:
			send(w, finishChunk+doneChunk)
		case <-r.Context().Done():
		}
	})
	p := startProxy(t, a.block("a", "capacity 1"), asyncClass)
	p.hold(1)
	p.do(http.MethodDelete, p.chat("Prefer", "respond-async, wait=1").queued(), nil).holds("status", "cancelled")

	patient := make(chan reply)
	go func() { patient <- p.chat("Prefer", "respond-async, wait=20") }()
	p.do(http.MethodDelete, p.chat("Prefer", "respond-async, wait=1").queued(), nil).holds("status", "cancelled")
	close(release)
	(<-patient).from("a", 1)
}

func TestOnlyItsOwnerSeesAJobAndNoKeyIsStored(t *testing.T) {
	file := filepath.Join(t.TempDir(), "jobs.db")
	for name, tenants := range map[string]string{"tenants": tenantBlock("acme") + tenantBlock("other"), "credentials": ""} {
		t.Run(name, func(t *testing.T) {
			p := startProxy(t, newTarget(t, resets).block("a", "api_key provider-secret"), asyncClass, tenants, "store file "+file)
			p.drain(http.MethodPost, "a")
			job := p.chat(as("acme", "Prefer", "respond-async", "Cookie", "cookie-secret")...).queued()
			for _, method := range []string{http.MethodGet, http.MethodDelete} {
				p.do(method, job, nil, as("other")...).fails(http.StatusNotFound, "job_not_found")
			}
			p.do(http.MethodPost, job, nil, as("acme")...).fails(http.StatusMethodNotAllowed, "method_not_allowed")
			p.do(http.MethodGet, job, nil, "X-Api-Key", "acme-secret").holds("status", "queued")
			if stored, err := os.ReadFile(file); err != nil || !strings.Contains(string(stored), "messages") || strings.Contains(string(stored), "-secret") {
				t.Errorf("the store lacks the job, or holds a credential: %v", err)
			}
			p.do(http.MethodDelete, job, nil, as("acme")...).holds("status", "cancelled")
		})
	}
}

func TestARepeatGetsTheSameJobEvenAfterRecovery(t *testing.T) {
	a := newTarget(t, answersInKind("a"))
	p := startProxy(t, a.block("a"), asyncClass)
	p.drain(http.MethodPost, "a")
	job := p.chat("Prefer", "respond-async", "Idempotency-Key", `"k1"`).queued()
	p.drain(http.MethodDelete, "a")
	p.awaitJob(job, "completed")
	if again := p.chat("Prefer", "respond-async", "Idempotency-Key", "k1").holds("status", "completed").queued(); again != job {
		t.Errorf("the repeat got %s, want %s", again, job)
	}
	p.post(chatPath, plainBody, "Prefer", "respond-async", "Idempotency-Key", "k1").fails(http.StatusUnprocessableEntity, "idempotency_key_reused")
	p.chat("Prefer", "respond-async", "Idempotency-Key", strings.Repeat("k", 256)).fails(http.StatusBadRequest, "invalid_header")
	wantRequests(t, a, 1)
}

func TestAJobThatCannotBeKeptIsRefused(t *testing.T) {
	a := newTarget(t, isDown)
	p := startProxy(t, a.block("a"), asyncClass, "jobs {\nmax_count 1\n}")
	p.drain(http.MethodPost, "a")
	p.chat(async...).queued()
	p.chat(async...).fails(http.StatusTooManyRequests, "jobs_full").has("Retry-After", "30")

	p.reload("llm_proxy", a.block("a"), asyncClass, "store file "+filepath.Join(p.logPath, "under-a-file.db"))
	var refusal reply
	// The process logs one such failure a second, and an earlier test may have had it.
	eventually(t, "the failure is logged", func() bool {
		refusal = p.chat(async...).fails(http.StatusServiceUnavailable, "store_unavailable").has("Location", "")
		return strings.Contains(p.log(), "the store failed a request")
	})
	if strings.Contains(refusal.body, "under-a-file") {
		t.Errorf("the cause belongs in the log, not in %s", refusal.body)
	}
}

func TestAJobObeysBothItsOwnRestrictionsAndTodays(t *testing.T) {
	targets := map[string]*target{}
	var blocks string
	for i, name := range []string{"us-gpu", "eu-cpu", "eu-gpu"} {
		residency, kind, _ := strings.Cut(name, "-")
		targets[name] = newTarget(t, answersInKind(name))
		blocks += targets[name].block(name, "tier "+string(rune('0'+i)), "label residency "+residency, "label kind "+kind, "model m", "model n")
	}
	p := startSite(t, "@personal header X-Personal 1\nllm_proxy {\nrequire @personal residency eu\n}", noProbes+blocks+asyncClass+tenantBlock("acme")+tenantBlock("gone"))
	for name := range targets {
		p.drain(http.MethodPost, name)
	}
	kept := p.chat(as("acme", "Prefer", "respond-async", "X-Personal", "1")...).queued()
	forbidden := p.post(chatPath, `{"model":"n"}`, as("acme", async...)...).queued()
	p.chat(as("gone", async...)...).queued()

	p.reload("llm_proxy {\nrequire kind gpu\n}", blocks, asyncClass, tenantBlock("acme", "models m"))
	for name := range targets {
		p.drain(http.MethodDelete, name)
	}
	p.awaitJob(kept, "completed", as("acme")...).holds("response.body.choices.0.message.content", "eu-gpu")
	p.awaitJob(forbidden, "failed", as("acme")...).holds("response.body.error.code", "model_forbidden")
	eventually(t, "the removed tenant's job fails", func() bool {
		return gjson.Get(p.status().body, "jobs.finished.failed").Int() == 2
	})
	wantRequests(t, targets["us-gpu"], 0)
	wantRequests(t, targets["eu-cpu"], 0)
}

func TestAJobIsRetriedButARejectedOneIsNot(t *testing.T) {
	a := newTarget(t, isDown)
	p := startProxy(t, a.block("a"), classBlock("default", "total p95 30s", "max_attempts 1", "hysteresis {\nenter 50\n}", ladder("async 1h")))
	job := p.chat(async...).queued()
	eventually(t, "the job has failed once", func() bool { return len(a.seen()) > 1 })
	a.set(answers(http.StatusBadRequest, errorBody("invalid", "no")))
	p.awaitJob(job, "failed").holds("response.status_code", "400").holds("response.body.error.code", "invalid")
}

func TestAJobIsNotMatchedAgainByWhatWasNotStored(t *testing.T) {
	us := newTarget(t, answersInKind("us"))
	p := startSite(t, "@private not header X-Public 1\nllm_proxy {\nrequire @private residency eu\n}",
		noProbes+us.block("us")+newTarget(t, resets).block("eu", "label residency eu", "model other")+asyncClass)
	p.drain(http.MethodPost, "us")
	job := p.chat("Prefer", "respond-async", "X-Public", "1").queued()
	p.drain(http.MethodDelete, "us")
	p.awaitJob(job, "completed")
}

func TestOnlyAJobThatOptedInGoesAbroadOnceItsClassAsks(t *testing.T) {
	home, abroad := newTarget(t, answersInKind("home")), newTarget(t, answersInKind("abroad"))
	targets := "local_region us\n" + home.block("home") + abroad.block("abroad", "region eu")
	p := startProxy(t, targets, asyncClass)
	p.drain(http.MethodPost, "home")
	p.drain(http.MethodPost, "abroad")
	silent, optedIn := p.chat(async...).queued(), p.chat("Prefer", "respond-async", "X-Failover", "cross-region-allowed").queued()
	p.reload("llm_proxy", targets, classBlock("default", "total p95 30s", "cross_region opt_in"))
	p.drain(http.MethodDelete, "abroad")
	p.awaitJob(optedIn, "completed")
	p.drain(http.MethodDelete, "home")
	p.awaitJob(silent, "completed").holds("response.body.choices.0.message.content", "home")
}

func TestLongJobsDoNotHoldUpThoseThatFitElsewhere(t *testing.T) {
	a, b := newTarget(t, answersInKind("a")), newTarget(t, answersInKind("b"))
	p := startProxy(t, a.block("a", "model m {\ncontext_window 100\n}"), b.block("b", "tier 1"), asyncClass)
	p.drain(http.MethodPost, "a")
	p.drain(http.MethodPost, "b")
	var long string
	for range 12 {
		long = p.post(chatPath, longChat(), async...).queued()
	}
	short := p.chat(async...).queued()
	p.drain(http.MethodDelete, "a")
	p.awaitJob(short, "completed")
	p.drain(http.MethodDelete, "b")
	p.awaitJob(long, "completed")
}

func TestARequestThatTimesOutBecomesAJob(t *testing.T) {
	a := newTarget(t, streamsThenHangs(""))
	p := startProxy(t, a.block("a"), classBlock("default", "timeout 1s", ladder("async 1h")))
	p.chat().fails(http.StatusGatewayTimeout, "upstream_timeout")
	job := p.chat(async...).queued()
	a.set(answersInKind("a"))
	p.awaitJob(job, "completed")
}

func TestASameRegionJobKeepsToTheRegionThatAcceptedIt(t *testing.T) {
	east, west := newTarget(t, answersInKind("east")), newTarget(t, answersInKind("west"))
	targets := east.block("east", "region east") + west.block("west", "region west")
	p := startProxy(t, "local_region east", targets, asyncClass)
	p.drain(http.MethodPost, "east")
	job := p.chat("Prefer", "respond-async", "X-Failover", "same-region").queued()
	p.reload("llm_proxy", "local_region west", targets, asyncClass)
	p.awaitJob(job, "failed").holds("response.body.error.code", "no_permitted_target")
	wantRequests(t, west, 0)
}

func TestAnInstanceLeavesAFleetsJobThatItMayNotRun(t *testing.T) {
	a, fleet := newTarget(t, answersInKind("a")), "store redis "+testenv.StartRedis(t).URL()
	newer := []string{a.block("a", "model m", "model new"), asyncClass, fleet}
	p := startProxy(t, newer...)
	p.drain(http.MethodPost, "a")
	unknown := p.post(chatPath, `{"model":"new"}`, async...).queued()
	known := p.chat(async...).queued()

	p.reload("llm_proxy", a.block("a"), asyncClass, fleet)
	p.drain(http.MethodDelete, "a")
	p.awaitJob(known, "completed")
	p.do(http.MethodGet, unknown, nil).holds("status", "queued")
	p.reload("llm_proxy", newer...)
	p.awaitJob(unknown, "completed")
}

func TestATimeoutAtALesserStepStillGivesTheJob(t *testing.T) {
	for _, body := range []string{streamBody, plainBody} {
		t.Run(body, func(t *testing.T) {
			a := newTarget(t, answers(500, ""))
			b := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
				a.set(answersInKind("a")) // before the job can be tried
				streamsThenHangs("")(w, r)
			})
			p := startProxy(t, a.block("a"), b.block("b", "model small"), classBlock("default", "timeout 1s", ladder("model m small", "async 24h")))
			job := p.post(chatPath, body, async...).queued()
			wantRequests(t, b, 1)
			p.awaitJob(job, "completed").holds("response.body.choices.0.message.content", "a")
		})
	}
}

package pipeline_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// releaseData has a README that says what its stores hold.
const releaseData = "testdata/release-3b49b3b"

// releasedJob is a job in those stores, with the view that the release gave of it.
type releasedJob struct {
	Name, Caller, Path string
	View               json.RawMessage
}

func (j releasedJob) at(path string) gjson.Result { return gjson.GetBytes(j.View, path) }

func (j releasedJob) location() string { return "/v1/jobs/" + j.at("id").Str }

func (j releasedJob) body() string {
	return fmt.Sprintf(`{"model":"batch","messages":[{"role":"user","content":%q}]}`, j.Name)
}

// releasedStore makes a copy of a store, and returns the option that names it.
func releasedStore(t *testing.T, kind string) (option string, jobs []releasedJob) {
	t.Helper()
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join(releaseData, kind+"-jobs.json"))), &jobs); err != nil {
		t.Fatal(err)
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(releaseData)); err != nil {
		t.Fatal(err)
	}
	if kind == "redis" {
		return "store redis " + testenv.StartRedis(t, "--dir", dir).URL(), jobs
	}
	path := filepath.Join(dir, "store.db")
	zipped := bytes.NewReader(must(os.ReadFile(path + ".gz")))
	if err := os.WriteFile(path, must(io.ReadAll(must(gzip.NewReader(zipped)))), 0o600); err != nil {
		t.Fatal(err)
	}
	return "store file " + path, jobs
}

func answersAnyAPI(w http.ResponseWriter, r *http.Request) {
	switch {
	case strings.HasSuffix(r.URL.Path, "/messages"):
		answers(http.StatusOK, `{"type":"message","content":[{"type":"text","text":"ok"}],"stop_reason":"end_turn"}`)(w, r)
	case strings.Contains(r.URL.Path, "/responses"):
		issues("resp_new")(w, r)
	default:
		answersInKind("ok")(w, r)
	}
}

func TestTheReleasesStoresOpenWhole(t *testing.T) {
	for _, kind := range []string{"file", "redis"} {
		t.Run(kind, func(t *testing.T) {
			store, jobs := releasedStore(t, kind)
			live, us, eu := newTarget(t, answersAnyAPI), newTarget(t, answersAnyAPI), newTarget(t, answersAnyAPI)
			app := []string{
				live.block("a", allAPIs), live.block("b", allAPIs, "tier 1"),
				us.block("us", allAPIs, "model batch"), eu.block("eu", allAPIs, "model batch", "tier 1", "label residency eu"),
				asyncClass, store,
			}
			t.Run("tenants", func(t *testing.T) {
				p := startProxy(t, append(app, tenantBlock("acme"), tenantBlock("other"))...)
				p.followsReleasedPins()
				p.status().holds("targets.#(drained==true)#.name", `["eu","us"]`)
				for _, job := range jobs[1:] {
					p.showsAsReleased(job)
				}
				p.finishesReleasedJobs(jobs, us, eu)
				if log := p.log(); strings.Contains(log, "damaged") {
					t.Errorf("a sound store was taken for damaged:\n%s", log)
				}
			})
			p := startProxy(t, app...)
			p.post(responsesPath, nextTurn("resp_anonymous"), as("anyone")...).from("b", 1)
			p.showsAsReleased(jobs[0])
		})
	}
}

func (p *proxy) showsAsReleased(job releasedJob) {
	p.t.Helper()
	got := p.do(http.MethodGet, job.location(), nil, as(job.Caller)...).gives(http.StatusOK)
	for field, want := range job.at("@this").Map() {
		// A job whose worker died returns to its queue.
		if field != "status" || want.Str != "running" {
			got.holds(field, want.String())
		}
	}
	stranger := map[string]string{"acme": "other", "other": "acme", "anyone": "someone"}[job.Caller]
	p.do(http.MethodGet, job.location(), nil, as(stranger)...).fails(http.StatusNotFound, "job_not_found")
	repeat := as(job.Caller, "Prefer", "respond-async", "Idempotency-Key", job.Name)
	p.post(job.Path, job.body(), repeat...).gives(http.StatusAccepted).has("Location", job.location())
	p.post(job.Path, `{"model":"batch"}`, repeat...).gives(http.StatusUnprocessableEntity)
}

// followsReleasedPins expects b, where a request with no pin would go to a.
func (p *proxy) followsReleasedPins() {
	p.t.Helper()
	for _, turn := range []struct{ path, fields string }{
		{responsesPath, `"previous_response_id":"resp_1"`},
		{responsesPath, `"conversation":"conv_1"`},
		{responsesPath, `"input":[{"type":"item_reference","id":"rs_stored"}]`},
		{responsesPath, `"input":[{"type":"reasoning","encrypted_content":"ZW5jcnlwdGVk"}]`},
		{responsesPath, `"input":[{"role":"user","content":[{"type":"input_file","file_id":"file-1"}]}]`},
		{responsesPath, `"tools":[{"type":"code_interpreter","container":"cntr_1"}]`},
		{"/v1/messages", `"container":"container_1"`},
		{"/v1/messages", `"messages":[{"role":"assistant","content":[{"type":"thinking","thinking":"","signature":"c2lnbmVk"}]}]`},
	} {
		if got := p.post(turn.path, `{"model":"m",`+turn.fields+`}`, as("acme")...); got.status != http.StatusOK || got.header.Get("LLM-Target") != "b" {
			p.t.Errorf("%s got %d from %q, want 200 from b: %s", turn.fields, got.status, got.header.Get("LLM-Target"), got.body)
		}
	}
	p.post(responsesPath, firstTurn, as("acme")...).from("a", 1)
	p.post(responsesPath, nextTurn("resp_1"), as("other")...).fails(http.StatusNotFound, "state_not_found")
	p.post(responsesPath, `{"model":"m","conversation":"conv_1"}`, as("other")...).fails(http.StatusNotFound, "state_not_found")
}

func (p *proxy) finishesReleasedJobs(jobs []releasedJob, us, eu *target) {
	p.t.Helper()
	p.drain(http.MethodDelete, "us")
	p.drain(http.MethodDelete, "eu")
	for _, job := range jobs {
		// On a clock that is behind the stores', a stored lease or backoff has yet to run out.
		if job.at("tries").Int() > 0 && time.Now().Unix() < job.at("created_at").Int() || job.at("ended_at").Exists() {
			continue
		}
		p.awaitJob(job.location(), "completed", as(job.Caller)...).holds("tries", fmt.Sprint(job.at("tries").Int()+1))
		allowed := eu.seen()
		if job.Name != "personal" {
			allowed = append(allowed, us.seen()...)
		}
		runs := 0
		for _, run := range allowed {
			if run.body == job.body() && run.URL.Path == job.Path && (job.Name != "queued" || run.Header.Get("Anthropic-Beta") == "kept") {
				runs++
			}
		}
		if runs != 1 {
			p.t.Errorf("the job %s was sent as stored %d times, want once", job.Name, runs)
		}
	}
}

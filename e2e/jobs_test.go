//go:build unix

package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

const jobsCaddyfile = `{
	admin 127.0.0.1:%s
	persist_config off
	llm_failover {
		store file %q
		probe {
			when never
		}
		target live %s {
			model tiny
		}
		target batch %s {
			model later
			capacity 16
		}
		class default {
			total p95 10m
			degrade {
				async 1h
				reject
			}
		}
	}
}

http://:%s {
	bind 127.0.0.1
	llm_proxy
}
`

// jobHost is one proxy with a file store, whose process can be replaced.
type jobHost struct {
	instance
	config, store string
	batch         *sim.Region
}

func newJobHost(t *testing.T) *jobHost {
	batch, err := sim.Start(sim.Options{FirstToken: 100 * time.Millisecond, Spread: 0.25})
	must(t, err)
	t.Cleanup(batch.Close)
	dir, admin, port := t.TempDir(), freePort(t), freePort(t)
	h := &jobHost{config: filepath.Join(dir, "Caddyfile"), store: filepath.Join(dir, "data", "store.db"), batch: batch}
	h.client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: patience}
	h.origin, h.admin = "http://127.0.0.1:"+port, "http://127.0.0.1:"+admin
	must(t, os.WriteFile(h.config, fmt.Appendf(nil, jobsCaddyfile, admin, h.store, startRegion(t, "", sim.Fault{}).URL(), batch.URL(), port), 0o600))
	return h
}

// restart kills the process, if there is one, and starts another whose files may have so many blocks.
func (h *jobHost) restart(t *testing.T, blocks string) {
	t.Helper()
	if h.process != nil {
		h.kill(t)
	}
	h.process = start(t, nil, "sh", "-c", `ulimit -f "$0" && exec "$@"`, blocks, caddy, "run", "--config", h.config)
	h.untilServing(t, h.origin+"/v1/models")
}

// jobSize gives each job an answer and a usage that no other has.
func jobSize(number int) (input, output int) { return 1 + number/40, 1 + number%40 }

func (h *jobHost) submit(number int, padding string) exchange {
	input, output := jobSize(number)
	body := fmt.Sprintf(`{"model":"later","max_tokens":%d,"user":%q,"messages":[{"role":"user","content":%q}]}`,
		output, padding, strings.Repeat("x", input*sim.BytesPerToken))
	return h.do(http.MethodPost, h.origin+"/v1/chat/completions", body, "respond-async")
}

// wantResults takes each job's location by its number.
func (h *jobHost) wantResults(t *testing.T, jobs []string) {
	t.Helper()
	for number, location := range jobs {
		var job gjson.Result
		ended := func(context.Context) bool {
			job = gjson.Parse(h.get(location).want(t, http.StatusOK, "").body)
			return job.Get("status").Str != "queued" && job.Get("status").Str != "running"
		}
		if !ended(t.Context()) {
			h.until(t, location+" to end", ended)
		}
		input, output := jobSize(number)
		if body := job.Get("response.body"); job.Get("status").Str != "completed" ||
			body.Get("choices.0.message.content").Str != sim.Recite(output) || body.Get("usage.prompt_tokens").Int() != int64(input) {
			t.Fatalf("job %d is %s; want %d tokens in and %d out", number, job.Raw, input, output)
		}
	}
}

// disrupt kills the process at a random count in each sixth of the way, and reloads it in between.
func (h *jobHost) disrupt(t *testing.T, random *rand.Rand, total int, done func() int) (kills int) {
	t.Helper()
	const stages = 6
	for stage := range stages {
		at := (stage*total + random.IntN(total)) / (stages + 1)
		h.until(t, fmt.Sprint("job ", at), func(context.Context) bool { return done() >= at })
		if done() < total {
			kills++
		}
		h.restart(t, "unlimited")
		if stage%2 == 0 {
			must(t, start(t, nil, caddy, "reload", "--force", "--config", h.config).wait(t))
		}
	}
	return kills
}

func TestAcceptedJobsSurviveKillsAndReloads(t *testing.T) {
	const total, submitters = 1000, 4
	h, random := newJobHost(t), rand.New(rand.NewPCG(1, 2))
	h.restart(t, "unlimited")
	h.drain(t, http.MethodPost, "batch")

	jobs := make([]string, total)
	var accepted, cut atomic.Int64
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(bounded(t))
	defer running.Wait()
	defer stop()
	for first := range submitters {
		running.Go(func() {
			for number := first; number < total && ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
				switch got := h.submit(number, ""); got.status {
				case http.StatusAccepted:
					jobs[number] = got.header.Get("Location")
					accepted.Add(1)
					number += submitters
				case 0: // no process, or a killed one
					cut.Add(1)
				default:
					t.Errorf("job %d got %d %s", number, got.status, got.body)
					stop()
				}
			}
		})
	}
	whileSubmitting := h.disrupt(t, random, total, func() int { return int(accepted.Load()) })
	if running.Wait(); accepted.Load() != total {
		t.Fatalf("%d jobs were accepted", accepted.Load())
	}

	h.drain(t, http.MethodDelete, "batch")
	whileWorking := h.disrupt(t, random, total, func() int { return h.batch.Counters().Completed })
	h.wantResults(t, jobs)

	seen := h.batch.Counters()
	t.Logf("%d kills made %d submissions fail, %d kills broke %d tries, and the target gave %d answers",
		whileSubmitting, cut.Load(), whileWorking, seen.Cancelled, seen.Completed)
	if whileSubmitting == 0 || whileWorking == 0 || seen.Cancelled == 0 {
		t.Error("the kills did not fall during both the submission and the work")
	}
}

// wantStoreRefusal requires that only jobs suffer, and that clients learn no path.
func (h *jobHost) wantStoreRefusal(t *testing.T, got exchange) {
	t.Helper()
	got.want(t, http.StatusServiceUnavailable, "store_unavailable")
	if got.header.Get("Location") != "" || strings.Contains(got.body, filepath.Dir(h.store)) {
		t.Errorf("the refusal is %v %s", got.header, got.body)
	}
	h.chat(model, "respond-async").want(t, http.StatusOK, sim.Recite(26))
}

func TestFullDiskRefusesJobsAndKeepsThoseAccepted(t *testing.T) {
	h, padding := newJobHost(t), strings.Repeat("x", 64<<10)
	must(t, h.batch.SetFault(sim.Fault{Kind: sim.Refuse}))
	// This is 1 or 2 MiB, by the shell's size of a block.
	h.restart(t, "2048")
	var jobs []string
	for range 50 {
		if got := h.submit(len(jobs), padding); got.status == http.StatusAccepted {
			jobs = append(jobs, got.header.Get("Location"))
		} else {
			h.wantStoreRefusal(t, got)
		}
	}
	if len(jobs) == 0 || len(jobs) > 32 {
		t.Fatalf("%d jobs of 64 KiB were accepted", len(jobs))
	}

	// Now not a byte can be written, as on a disk that has turned read-only.
	h.restart(t, "0")
	h.wantStoreRefusal(t, h.submit(0, ""))

	h.restart(t, "unlimited")
	must(t, h.batch.SetFault(sim.Fault{}))
	h.wantResults(t, jobs)
}

func TestStoreThatCannotBeCreatedRefusesJobsUntilItCan(t *testing.T) {
	h := newJobHost(t)
	must(t, h.batch.SetFault(sim.Fault{Kind: sim.Refuse}))
	h.restart(t, "unlimited")
	// Permissions would not stop root, but a file in the directory's place does.
	must(t, os.WriteFile(filepath.Dir(h.store), nil, 0o600))
	h.wantStoreRefusal(t, h.submit(0, ""))

	must(t, os.Remove(filepath.Dir(h.store)))
	h.until(t, "a job to be accepted", func(context.Context) bool { return h.submit(0, "").status == http.StatusAccepted })
}

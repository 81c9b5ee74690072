package pipeline_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// keptStore outlives the proxies that use it.
type keptStore struct {
	option string
	// flip changes one bit of the first byte of a text, wherever a job's record, prompt or answer holds it.
	flip func(id, field, text string)
}

func flipped(text string) string { return string([]byte{text[0] ^ 1}) + text[1:] }

func keptFile(t *testing.T) keptStore {
	path := filepath.Join(t.TempDir(), "store.db")
	return keptStore{"store file " + path, func(id, field, text string) {
		file, start := must(os.ReadFile(path)), []byte(`"id":"`+id)
		if field == "payload" || field == "response" {
			start = []byte(text)
		}
		// Pages that are no longer in use hold earlier copies.
		for rest := file; bytes.Contains(rest, start); rest = rest[1:] {
			rest = rest[max(0, bytes.Index(rest, start)):]
			rest[max(bytes.Index(rest, []byte(text)), 0)] ^= 1
		}
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
	}}
}

func keptRedis(t *testing.T) keptStore {
	server := testenv.StartRedis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = client.Close() })
	return keptStore{"store redis " + server.URL(), func(id, field, text string) {
		key := "llm_failover:job:" + id
		value := must(client.HGet(t.Context(), key, field).Result())
		must(client.HSet(t.Context(), key, field, strings.Replace(value, text, flipped(text), 1)).Result())
	}}
}

func numberedChat(n int) string {
	return fmt.Sprintf(`{"model":"m","messages":[{"role":"user","content":"prompt %d."}]}`, n)
}

func TestAFlippedBitFailsOnlyItsOwnJob(t *testing.T) {
	const jobs, finished = 500, 2
	for kind, keep := range map[string]func(*testing.T) keptStore{"file": keptFile, "redis": keptRedis} {
		t.Run(kind, func(t *testing.T) {
			store, a := keep(t), newTarget(t, answersInKind("first answer"))
			app := []string{a.block("a"), asyncClass, store.option, tenantBlock("acme"), tenantBlock("other")}
			var paths []string
			t.Run("filling", func(t *testing.T) {
				p := startProxy(t, app...)
				for n := range jobs {
					if n <= finished {
						p.drain(http.MethodPost, "a")
					}
					paths = append(paths, p.post(chatPath, numberedChat(n), as("acme", async...)...).queued())
					if n < finished {
						p.drain(http.MethodDelete, "a")
						p.awaitJob(paths[n], "completed", as("acme")...)
						a.set(answersInKind("ok"))
					}
				}
			})
			// All but the last still decode.
			damage := map[int][2]string{
				0: {"response", "first answer"}, 2: {"status", "queued"}, 100: {"payload", "prompt 100."}, 200: {"queue", "default"}, 300: {"queue", "{"},
			}
			if kind == "file" {
				damage[300] = [2]string{"queue", `"owner"`}
			}
			for n, at := range damage {
				store.flip(strings.TrimPrefix(paths[n], "/v1/jobs/"), at[0], at[1])
			}

			p := startProxy(t, app...)
			p.drain(http.MethodDelete, "a")
			for n, path := range paths {
				if _, hit := damage[n]; !hit {
					p.awaitJob(path, "completed", as("acme")...)
					continue
				}
				p.awaitJob(path, "failed", as("acme")...).holds("response.body.error.code", "job_damaged")
				if n != 300 { // whose owner cannot be read
					p.do(http.MethodDelete, path, nil, as("other")...).fails(http.StatusNotFound, "job_not_found")
				}
				p.do(http.MethodDelete, path, nil, as("acme")...).gives(http.StatusOK)
				p.do(http.MethodGet, path, nil, as("acme")...).fails(http.StatusNotFound, "job_not_found")
			}
			wantRequests(t, a, jobs-len(damage)+1)
			if log := p.log(); !strings.Contains(log, "has been repaired") || strings.Contains(log, "rompt 100") {
				t.Error("the log lacks the repair, or holds a prompt")
			}
		})
	}
}

func TestAnEmptiedStoreFileIsReported(t *testing.T) {
	path := filepath.Join(t.TempDir(), "store.db")
	app := []string{newTarget(t, isDown).block("a"), asyncClass, "store file " + path}
	var job string
	t.Run("before", func(t *testing.T) { job = startProxy(t, app...).chat(async...).queued() })
	if err := os.Truncate(path, 0); err != nil {
		t.Fatal(err)
	}
	p := startProxy(t, app...)
	p.do(http.MethodGet, job, nil).fails(http.StatusServiceUnavailable, "store_unavailable")
	const report = "it is empty, though it has been in use"
	if status := p.status().body; !strings.Contains(gjson.Get(status, "store").Raw, report) || !strings.Contains(p.log(), report) {
		t.Errorf("the log or the status does not say so: %s", status)
	}
	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	p.chat(async...).queued()
}

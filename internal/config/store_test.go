package config

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
)

func TestStoreAndLimitDefaults(t *testing.T) {
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	r := mustResolve(t, app("", ""))
	equal(t, "store", r.Store, Store{File: filepath.Join(caddy.AppDataDir(), "llm_failover", "store.db")})
	equal(t, "jobs", r.Jobs, Jobs{MaxCount: 10000, MaxBytes: 1 << 30, Keep: 24 * time.Hour, Workers: 16})
	equal(t, "pin_ttl", r.PinTTL, 720*time.Hour)
	equal(t, "max_memory", r.MaxMemory, 1<<30)
	equal(t, "fault_injection", r.FaultInjection, false)
	equal(t, "max_memory for large bodies", mustResolve(t, app("", `,"max_body":"1GiB"`)).MaxMemory, 2<<30)
	if _, err := os.Stat(caddy.AppDataDir()); !os.IsNotExist(err) {
		t.Errorf("resolving made the data directory: %v", err)
	}
}

func TestStoreAndLimitSettings(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("LLM_TEST_NAME", "jobs")
	r := mustResolve(t, app("", `,"store":{"file":"{env.LLM_TEST_NAME}.db"},"jobs":{"max_bytes":"4GiB","workers":2},
		"pin_ttl":"7d","max_memory":"32MiB","fault_injection":true`))
	equal(t, "store", r.Store, Store{File: filepath.Join(dir, "jobs.db")})
	equal(t, "jobs", r.Jobs, Jobs{MaxCount: 10000, MaxBytes: 4 << 30, Keep: 24 * time.Hour, Workers: 2})
	equal(t, "pin_ttl", r.PinTTL, 7*24*time.Hour)
	equal(t, "max_memory", r.MaxMemory, 32<<20)
	equal(t, "fault_injection", r.FaultInjection, true)
}

func TestRedisSettings(t *testing.T) {
	server := httptest.NewTLSServer(nil)
	server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	write(t, ca, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	t.Setenv("LLM_TEST_HOST", "127.0.0.1:6380")
	t.Setenv("LLM_TEST_KEY", "p@ss/word")
	store := mustResolve(t, app("", fmt.Sprintf(`,"store":{"redis":{"url":"rediss://me@{env.LLM_TEST_HOST}/2","password":"{env.LLM_TEST_KEY}","ca":%q}}`, ca))).Store
	equal(t, "store", store, Store{RedisURL: "rediss://me@127.0.0.1:6380/2", RedisPassword: store.RedisPassword, RedisCA: ca, RedisPrefix: "llm_failover"})
	equal(t, "password", store.RedisPassword.Value(), "p@ss/word")
}

func TestStoreMistakesFoundAtLoad(t *testing.T) {
	t.Chdir(t.TempDir())
	write(t, "text", "SECRET")
	t.Setenv("LLM_TEST_URL", "redis://me:12#SECRET@127.0.0.1")
	for store, want := range map[string]string{
		`{}`:                                     "either file or redis",
		`{"file":"a","redis":{}}`:                "either file or redis",
		`{"file":"."}`:                           "not a regular file",
		`{"redis":{}}`:                           "the URL is not valid",
		`{"redis":{"url":"{env.LLM_TEST_URL}"}}`: "the URL is not valid",
		`{"redis":{"url":"redis://:SECRET%@127.0.0.1"}}`:        "the URL is not valid",
		`{"redis":{"url":"redis://127.0.0.1?SECRET=1"}}`:        "path or query",
		`{"redis":{"url":"rediss://127.0.0.1","ca":"missing"}}`: "ca cannot be read",
		`{"redis":{"url":"rediss://127.0.0.1","ca":"text"}}`:    "holds no certificate",
	} {
		_, err := resolveJSON(app("", `,"store":`+store))
		refused(t, err, want)
	}
}

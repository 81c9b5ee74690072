package redisstore

import (
	"errors"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func TestAJobThatNoReplicaHasIsRefusedAndWithdrawn(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t, "--repl-diskless-sync-delay", "0")
	s := openWith(t, config.Store{RedisURL: primary.URL(), RedisPrefix: "p", WaitReplicas: 1})
	_, err := s.Submit(t.Context(), newJob("early"), []byte("prompt"), store.Limits{})
	wantError(t, err, "0 of the 1 replicas")
	_, err = s.Survey(t.Context())
	must(t, err)
	if _, err := s.Get(t.Context(), "early"); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("reading the refused job gave %v", err)
	}

	replica := testenv.StartRedis(t, "--replicaof", strings.Replace(primary.Addr, ":", " ", 1))
	eventually(t, func() error {
		_, err := s.Submit(t.Context(), newJob("later"), []byte("prompt"), store.Limits{})
		return err
	})
	if status := inspect(t, replica).HGet(t.Context(), "p:job:later", "status").Val(); status != "queued" {
		t.Errorf("the replica has the accepted job as %q", status)
	}
}

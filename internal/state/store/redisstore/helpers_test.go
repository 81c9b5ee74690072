package redisstore

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// open gives an empty store, by a prefix of its own.
func open(t testing.TB, server *testenv.Redis) *Store {
	return openWith(t, config.Store{RedisURL: server.URL(), RedisPrefix: rand.Text()})
}

func openWith(t testing.TB, settings config.Store) *Store {
	t.Helper()
	s, err := New(settings)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// inspect gives a plain client, to look behind the store.
func inspect(t testing.TB, server *testenv.Redis) *redis.Client {
	options, err := clientOptions(config.Store{RedisURL: server.URL()})
	must(t, err)
	client := redis.NewClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t testing.TB, try func() error) {
	t.Helper()
	limit := time.Now().Add(30 * time.Second)
	for err := try(); err != nil; err = try() {
		if time.Now().After(limit) {
			t.Fatal(err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

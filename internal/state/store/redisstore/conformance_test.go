package redisstore

import (
	"crypto/rand"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/storetest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func TestConformance(t *testing.T) {
	server := testenv.StartRedis(t)
	storetest.Run(t, func(t *testing.T) func() store.Store {
		settings := config.Store{RedisURL: server.URL(), RedisPrefix: rand.Text()}
		return func() store.Store { return openWith(t, settings) }
	})
}

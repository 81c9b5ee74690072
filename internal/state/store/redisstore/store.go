// Package redisstore keeps jobs, pins and drains in Redis 7 or Valkey, for a
// fleet of instances, and divides capacity between them.
//
// Every operation but Submit is one Lua script, and so one round trip and atomic.
// The .lua files describe their keys.
package redisstore

import (
	"context"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// Store implements [store.Store].
type Store struct {
	// Log hears of damage. It may be set before the store is used.
	Log *zap.Logger

	link *link
	owed owed
	// prefix starts every key, and ends with a colon.
	prefix string
	// waitReplicas must have a job before it is accepted.
	waitReplicas int
}

var _ store.Store = (*Store)(nil)

// New checks the settings, and connects only when the store is first used.
// No error, here or later, holds a password.
func New(settings config.Store) (*Store, error) {
	options, err := clientOptions(settings)
	if err != nil {
		return nil, err
	}
	// go-redis has one logger for the process, which writes to stderr. What it
	// would say also comes back as an error.
	logging.Disable()
	return &Store{
		Log: zap.NewNop(), link: newLink(server{options, settings.Sentinel}), waitReplicas: settings.WaitReplicas, prefix: strings.TrimSuffix(settings.RedisPrefix, ":") + ":",
		owed: owed{scripts: make(map[string]*redis.Script)},
	}, nil
}

// Shared is always true.
func (*Store) Shared() bool { return true }

// Close makes a last try at what is owed, ends the calls in progress, and fails all later ones.
func (s *Store) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	if err := s.sendOwed(ctx); err != nil {
		s.Log.Warn("jobs that were submitted as Redis went down stay held; an accepted one runs once it is read", zap.Error(err))
	}
	s.link.close()
	return nil
}

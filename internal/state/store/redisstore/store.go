// Package redisstore keeps jobs, pins and drains in Redis 7 or Valkey, for a
// fleet of instances, and divides capacity between them.
//
// Every operation but Submit is one Lua script, and so one round trip and atomic.
// The .lua files describe their keys.
package redisstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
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
		Log: zap.NewNop(), link: newLink(options), prefix: strings.TrimSuffix(settings.RedisPrefix, ":") + ":",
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

// transferTimeout leaves time for the largest job. A server that has stopped
// answering is noticed much sooner, by the link.
const transferTimeout = 15 * time.Second

func clientOptions(settings config.Store) (redis.Options, error) {
	parsed, err := redis.ParseURL(settings.RedisURL)
	if err != nil {
		// The parser's error quotes the URL.
		return redis.Options{}, errors.New("the Redis URL is not valid; write redis://[USER:PASSWORD@]HOST[:PORT][/DATABASE], " +
			"or rediss:// for TLS, and percent-encode any punctuation in the password")
	}
	if err := checkQuery(settings.RedisURL); err != nil {
		return redis.Options{}, err
	}
	if err := trust(parsed.TLSConfig, settings.RedisCA); err != nil {
		return redis.Options{}, err
	}
	return redis.Options{
		Network:    parsed.Network,
		Addr:       parsed.Addr,
		DB:         parsed.DB,
		TLSConfig:  parsed.TLSConfig,
		ClientName: parsed.ClientName,
		CredentialsProviderContext: func(context.Context) (user, password string, _ error) {
			if settings.RedisPassword != nil {
				return parsed.Username, settings.RedisPassword.Value(), nil
			}
			return parsed.Username, parsed.Password, nil
		},
		// A command whose answer was lost may have run, so only its caller may repeat it.
		MaxRetries:               -1,
		DialerRetries:            1,
		DialTimeout:              checkTimeout,
		ReadTimeout:              transferTimeout,
		WriteTimeout:             transferTimeout,
		PoolSize:                 32,
		ConnMaxIdleTime:          time.Minute,
		Protocol:                 2,
		DisableIdentity:          true,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}, nil
}

// checkQuery refuses the options that go-redis reads from a URL and this store sets for itself.
func checkQuery(address string) error {
	_, query, _ := strings.Cut(address, "?")
	options, _ := url.ParseQuery(query)
	for name := range options {
		if name != "db" && name != "client_name" && name != "skip_verify" {
			return fmt.Errorf("the Redis URL sets %s, which the store chooses for itself; remove it", name)
		}
	}
	return nil
}

// trust makes the certificates in a PEM file the only roots.
func trust(settings *tls.Config, path string) error {
	if path == "" {
		return nil
	}
	if settings == nil {
		return errors.New("a CA is set for Redis, but its URL does not use TLS; start the URL with rediss://")
	}
	certificates, err := os.ReadFile(path)
	if err != nil {
		return fmt.Errorf("reading the CA for Redis: %w", err)
	}
	settings.RootCAs = x509.NewCertPool()
	if !settings.RootCAs.AppendCertsFromPEM([]byte(strings.TrimPrefix(string(certificates), "\uFEFF"))) {
		return fmt.Errorf("the CA for Redis, %s, holds no PEM certificate", path)
	}
	return nil
}

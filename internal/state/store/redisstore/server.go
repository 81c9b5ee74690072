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
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// server says how to reach the primary: at Addr, or wherever the sentinels say that it is.
type server struct {
	redis.Options
	sentinel config.Sentinel
}

func (s server) newClient() *redis.Client {
	if s.sentinel.Name == "" {
		return redis.NewClient(&s.Options)
	}
	return redis.NewFailoverClient(&redis.FailoverOptions{
		MasterName: s.sentinel.Name, SentinelAddrs: append([]string{s.Addr}, s.sentinel.Addresses...), SentinelPassword: s.sentinel.Password,
		DB: s.DB, TLSConfig: withoutServerName(s.TLSConfig), ClientName: s.ClientName, CredentialsProviderContext: s.CredentialsProviderContext,
		MaxRetries: s.MaxRetries, DialerRetries: s.DialerRetries, DialTimeout: s.DialTimeout, ReadTimeout: s.ReadTimeout, WriteTimeout: s.WriteTimeout,
		PoolSize: s.PoolSize, ConnMaxIdleTime: s.ConnMaxIdleTime, Protocol: s.Protocol, DisableIdentity: s.DisableIdentity,
	})
}

// withoutServerName has each server's certificate checked against its own address.
func withoutServerName(settings *tls.Config) *tls.Config {
	if settings == nil {
		return nil
	}
	settings = settings.Clone()
	settings.ServerName = ""
	return settings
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

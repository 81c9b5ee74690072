package redisstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"slices"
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
	if s.sentinel.Name != "" {
		s.TLSConfig = withoutServerName(s.TLSConfig)
		dial := redis.NewDialer(&s.Options)
		// A sentinel that demotes a primary ends its connections, so asking for each new one is enough.
		s.Dialer = func(ctx context.Context, network, _ string) (net.Conn, error) {
			primary, err := s.findPrimary(ctx)
			if err != nil {
				return nil, err
			}
			return dial(ctx, network, primary)
		}
	}
	return redis.NewClient(&s.Options)
}

// findPrimary takes the first sentinel's answer. go-redis's failover client waits for them all, so one that is frozen would stop it.
func (s server) findPrimary(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	addresses := append([]string{s.Addr}, s.sentinel.Addresses...)
	answers := make(chan *redis.StringSliceCmd, len(addresses))
	for _, address := range addresses {
		sentinel := redis.NewSentinelClient(&redis.Options{
			Addr: address, Password: s.sentinel.Password, TLSConfig: s.TLSConfig,
			MaxRetries: s.MaxRetries, DialerRetries: s.DialerRetries, Protocol: s.Protocol, DisableIdentity: s.DisableIdentity,
		})
		context.AfterFunc(ctx, func() { sentinel.Close() })
		go func() { answers <- sentinel.GetMasterAddrByName(ctx, s.sentinel.Name) }()
	}
	var failures []string
	for range addresses {
		switch primary, err := (<-answers).Result(); {
		case len(primary) == 2:
			return net.JoinHostPort(primary[0], primary[1]), nil
		case err == nil, errors.Is(err, redis.Nil):
			failures = append(failures, "the name is unknown")
		default:
			failures = append(failures, err.Error())
		}
	}
	return "", fmt.Errorf("no sentinel gives the address of %s: %s", s.sentinel.Name, strings.Join(slices.Compact(failures), "; "))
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

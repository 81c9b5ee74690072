package config

import (
	"cmp"
	"crypto/x509"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/redis/go-redis/v9"
)

const (
	defaultRedisPrefix = "llm_failover"
	defaultPinTTL      = 720 * time.Hour
	maxWorkers         = 10_000
)

var defaultJobs = Jobs{MaxCount: 10_000, MaxBytes: 1 << 30, Keep: 24 * time.Hour, Workers: 16}

// resolve accepts a nil j.
func (j *JobOptions) resolve(c checker) Jobs {
	if j == nil {
		return defaultJobs
	}
	if j.Workers != nil && (*j.Workers < 1 || *j.Workers > maxWorkers) {
		c.at("workers").failf("workers is %d; use a number from 1 to %d, or leave it out", *j.Workers, maxWorkers)
	}
	return Jobs{
		MaxCount: c.at("max_count").count(j.MaxCount, defaultJobs.MaxCount),
		MaxBytes: c.at("max_bytes").size(j.MaxBytes, defaultJobs.MaxBytes, maxTotalSize),
		Keep:     c.at("keep").positiveDuration(j.Keep, defaultJobs.Keep),
		Workers:  c.at("workers").count(j.Workers, defaultJobs.Workers),
	}
}

// resolve accepts a nil s. It opens no store.
func (s *StoreOptions) resolve(c checker) Store {
	switch {
	case s == nil:
		return Store{File: c.absolute(filepath.Join(caddy.AppDataDir(), "llm_failover", "store.db"))}
	case (s.File == "") == (s.Redis == nil):
		c.failf("store needs either file or redis; give exactly one")
		return Store{}
	case s.Redis != nil:
		return s.Redis.resolve(c.at("redis").about("store", "redis"))
	}
	c = c.at("file").called("store file")
	path := c.filePath(s.File)
	if c.live {
		if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
			c.failf("store file is %q, which is not a regular file; name a file, such as %s", s.File, filepath.Join(s.File, "store.db"))
		}
	}
	return Store{File: path}
}

// filePath expands a path and makes it absolute. The result is empty when it is not known.
func (c checker) filePath(written string) string {
	path, known := c.expand(written)
	switch {
	case !known:
		return ""
	case strings.Contains(path, "://"):
		c.failf("%s is a URL; give the path of a file", c.field)
	case strings.HasPrefix(path, "~"):
		c.failf("%s is %q, but only a shell expands ~; write the full path, or start it with {env.HOME}", c.field, written)
	case strings.HasSuffix(path, "/"):
		c.failf("%s is %q, which is a directory; add the file's name", c.field, written)
	}
	return c.absolute(path)
}

func (c checker) absolute(path string) string {
	absolute, err := filepath.Abs(path)
	if err != nil {
		c.failf("%s has the relative path %q (%v); write the full path", c.field, path, err)
	}
	return absolute
}

var redisPrefix = regexp.MustCompile(`^[A-Za-z0-9._:-]+$`)

func (r *RedisOptions) resolve(c checker) Store {
	store := Store{RedisPrefix: cmp.Or(r.Prefix, defaultRedisPrefix)}
	if at := c.at("prefix"); !redisPrefix.MatchString(store.RedisPrefix) && at.literal(r.Prefix) {
		at.failf("prefix is %q; use only letters, digits, '.', ':', '_' and '-'", r.Prefix)
	}
	if r.Password != "" {
		store.RedisPassword = c.at("password").secret(r.Password)
	}
	at := c.at("url").called("the URL")
	var known bool
	if store.RedisURL, known = at.expand(r.URL); known {
		client := at.redisURL(store.RedisURL)
		if client.Password != "" && r.Password != "" {
			c.at("password").failf("password is set, and the URL holds one too; remove the one in the URL")
		}
		if client.TLSConfig == nil && r.CA != "" {
			c.at("ca").failf("ca is set, but the URL starts with redis://; use rediss:// for TLS, or remove ca")
		}
	}
	if r.CA != "" {
		store.RedisCA = c.at("ca").certificates(r.CA)
	}
	store.Sentinel, store.WaitReplicas = r.resolveSentinel(c), c.at("wait_replicas").count(r.WaitReplicas, 0)
	return store
}

func (r *RedisOptions) resolveSentinel(c checker) (sentinel Sentinel) {
	if r.Sentinel == nil {
		if r.SentinelPassword != "" {
			c.at("sentinel_password").failf("sentinel_password is set without sentinel; add sentinel NAME, or remove it")
		}
		return sentinel
	}
	at := c.at("sentinel")
	sentinel.Name = r.Sentinel.Name
	if _, _, err := net.SplitHostPort(sentinel.Name); err == nil || sentinel.Name == "" {
		at.failf("sentinel must start with the name under which the sentinels know the primary, as in: sentinel mymaster 10.0.0.2:26379")
	}
	for _, written := range r.Sentinel.Addresses {
		address, known := at.expand(written)
		if host, port, err := net.SplitHostPort(address); known && (err != nil || host == "" || port == "" || !validPort(port) || strings.ContainsAny(host, "/@,")) {
			// It is not shown, as it may be a URL with a password.
			at.failf("sentinel has an address that is not HOST:PORT; write them as in 10.0.0.2:26379 10.0.0.3:26379")
		}
		sentinel.Addresses = append(sentinel.Addresses, address)
	}
	if r.SentinelPassword != "" {
		sentinel.Password = c.at("sentinel_password").secret(r.SentinelPassword).Value()
	}
	return sentinel
}

// redisURL shows neither the URL nor a parser's error, as either may hold the password.
func (c checker) redisURL(text string) *redis.Options {
	u, err := url.Parse(text)
	if err != nil || (u.Scheme != "redis" && u.Scheme != "rediss") || u.Hostname() == "" || !validPort(u.Port()) || strings.Contains(text, "#") {
		c.failf("the URL is not valid; write it as in redis://10.0.0.9:6379/0, or rediss:// for TLS, and give any password with the password option")
		return new(redis.Options)
	}
	client, err := redis.ParseURL(text)
	if err != nil {
		c.failf("the URL has a path or query that Redis's client does not take; end it with the port or a database's number, as in :6379/0")
		return new(redis.Options)
	}
	return client
}

// certificates returns the absolute path of a PEM file.
func (c checker) certificates(written string) string {
	path := c.filePath(written)
	if !c.live {
		return path
	}
	content, err := os.ReadFile(path)
	if err != nil {
		c.failf("%s cannot be read (%v); check the path, and that the Caddy server may read it", c.field, err)
	} else if !x509.NewCertPool().AppendCertsFromPEM(content) {
		c.failf("%s is %q, which holds no certificate; name a file in PEM form", c.field, written)
	}
	return path
}

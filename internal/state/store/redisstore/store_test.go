package redisstore

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

func writeFile(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v; want an error with %q and no password", err, text)
	}
}

func TestSettingsThatCannotWork(t *testing.T) {
	for want, settings := range map[string]config.Store{
		"percent-encode":     {RedisURL: "redis://:hunter2/x@127.0.0.1"},
		"URL is not valid":   {RedisURL: "redis://127.0.0.1/hunter2"},
		"sets max_retries":   {RedisURL: "redis://:hunter2@127.0.0.1?db=1&max_retries=3"},
		"does not use TLS":   {RedisURL: "redis://:hunter2@127.0.0.1", RedisCA: "ca.pem"},
		"reading the CA":     {RedisURL: "rediss://:hunter2@127.0.0.1", RedisCA: filepath.Join(t.TempDir(), "missing")},
		"no PEM certificate": {RedisURL: "rediss://:hunter2@127.0.0.1", RedisCA: writeFile(t, []byte("text"))},
	} {
		_, err := New(settings)
		wantError(t, err, want)
	}
}

func TestTLS(t *testing.T) {
	// The standard library's test certificate is for 127.0.0.1, and its own CA.
	web := httptest.NewTLSServer(nil)
	web.Close()
	key, err := x509.MarshalPKCS8PrivateKey(web.TLS.Certificates[0].PrivateKey)
	must(t, err)
	certificate := writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw}))
	server := testenv.StartRedis(t, "--port", "0", "--tls-port", "{port}", "--tls-auth-clients", "no", "--requirepass", "hunter2",
		"--tls-cert-file", certificate, "--tls-key-file", writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))

	url := "rediss://:hunter2@" + server.Addr + "/3"
	must(t, openWith(t, config.Store{RedisURL: url, RedisCA: certificate}).SetDrain(t.Context(), "own", true))
	wantError(t, openWith(t, config.Store{RedisURL: url}).SetDrain(t.Context(), "own", true), "certificate")
}

func TestPasswordRotates(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	admin := inspect(t, server)
	// These are the permissions that the manual gives.
	must(t, admin.Do(t.Context(), "ACL", "SETUSER", "proxy", "on", ">hunter2", "~fleet:*", "+@all", "-@dangerous").Err())
	file := writeFile(t, []byte("hunter2\n"))
	password, err := config.NewSecret("{file." + file + "}")
	must(t, err)
	s := openWith(t, config.Store{RedisURL: "redis://proxy@" + server.Addr, RedisPassword: password, RedisPrefix: "fleet"})
	submit(t, s, "job")

	must(t, admin.Do(t.Context(), "ACL", "SETUSER", "proxy", "resetpass", ">rotated").Err())
	must(t, admin.Do(t.Context(), "CLIENT", "KILL", "USER", "proxy").Err())
	eventually(t, func() error {
		if _, err := s.Drains(t.Context()); err == nil || !strings.Contains(err.Error(), "WRONGPASS") || strings.Contains(err.Error(), "hunter2") {
			return fmt.Errorf("with the old password: %w", err)
		}
		return nil
	})
	must(t, os.WriteFile(file, []byte("rotated\n"), 0o600))
	eventually(t, func() error {
		_, err := s.Survey(t.Context())
		return err
	})
	must(t, s.Settle(t.Context(), claim(t, s).Lease, completed, epoch))
	_, err = s.Exchange(t.Context(), Report{Instance: "one", Needs: []Need{{Name: "own", Capacity: 1}}, Cooldowns: []Cooldown{{"own", 1}}})
	must(t, err)
}

func TestPrefixesKeepFleetsApart(t *testing.T) {
	server := testenv.StartRedis(t)
	must(t, open(t, server).SetDrain(t.Context(), "own", true))
	if drains, err := open(t, server).Drains(t.Context()); err != nil || len(drains) > 0 {
		t.Errorf("got %q, %v", drains, err)
	}
}

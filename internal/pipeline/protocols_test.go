package pipeline_test

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/quic-go/quic-go/http3"
)

// certificate is self-signed, and trusted only by those that a test gives it to.
type certificate struct {
	pair              tls.Certificate
	roots             *x509.CertPool
	certPath, keyPath string
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newCertificate(t *testing.T, name string) certificate {
	t.Helper()
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{name}, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour)}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))})
	dir := t.TempDir()
	c := certificate{
		pair: must(tls.X509KeyPair(certPEM, keyPEM)), roots: x509.NewCertPool(),
		certPath: writeFile(t, filepath.Join(dir, "cert.pem"), string(certPEM)), keyPath: writeFile(t, filepath.Join(dir, "key.pem"), string(keyPEM)),
	}
	c.roots.AddCert(c.pair.Leaf)
	return c
}

// freeAddress is free for both TCP and UDP.
func freeAddress(t *testing.T) (address string) {
	t.Helper()
	eventually(t, "a port is free", func() bool {
		tcp := must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
		defer tcp.Close()
		address = tcp.Addr().String()
		udp, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", address)
		return err == nil && udp.Close() == nil
	})
	return address
}

// startSecureProxy serves one major version of HTTP over TLS, to a client that speaks no other.
func startSecureProxy(t *testing.T, major int, app ...string) *proxy {
	t.Helper()
	const name = "proxy.test"
	cert, address, dir := newCertificate(t, name), freeAddress(t), t.TempDir()
	_, port, _ := net.SplitHostPort(address)
	text := fmt.Sprintf(`{
		admin off
		persist_config off
		auto_https off
		ocsp_stapling off
		storage file_system %q
		storage_clean_interval off
		log {
			level FATAL
		}
		llm_failover {
			store file %q
			%s
		}
	}
	https://:%s {
		bind 127.0.0.1
		tls %q %q
		header Client-Protocol {http.request.proto}
		metrics /metrics
		llm_proxy
	}`, dir, filepath.Join(dir, "store.db"), noProbes+strings.Join(app, "\n"), port, cert.certPath, cert.keyPath)
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(text), nil)
	if err == nil {
		err = caddy.Load(config, true)
	}
	if err != nil {
		t.Fatal(err)
	}
	trust := &tls.Config{RootCAs: cert.roots, ServerName: name}
	p := &proxy{t: t, url: "https://" + address, client: &http.Client{Timeout: giveUp}}
	t.Cleanup(func() {
		p.client.CloseIdleConnections()
		if err := caddy.Stop(); err != nil {
			t.Error(err)
		}
	})
	if major == 3 {
		transport := &http3.Transport{TLSClientConfig: trust}
		t.Cleanup(func() { _ = transport.Close() })
		p.client.Transport = transport
	} else {
		only := new(http.Protocols)
		only.SetHTTP2(true)
		p.client.Transport = &http.Transport{TLSClientConfig: trust, Protocols: only}
	}
	p.do(http.MethodGet, "/v1/models", nil).has("Client-Protocol", fmt.Sprintf("HTTP/%d.0", major))
	return p
}

func overHTTP2And3(t *testing.T, test func(t *testing.T, major int)) {
	for _, major := range []int{2, 3} {
		t.Run(fmt.Sprint("HTTP", major), func(t *testing.T) { test(t, major) })
	}
}

func TestFailoverIsInvisibleOverHTTP2And3(t *testing.T) {
	overHTTP2And3(t, func(t *testing.T, major int) {
		a, b := newTarget(t, streams(roleChunk)), newTarget(t, streams(wholeStream("b")))
		p := startSecureProxy(t, major, a.block("a"), b.block("b", "tier 1"))
		// A reader of no known length makes the client send none.
		body := strings.Replace(streamBody, "hi", strings.Repeat("long ", 100_000), 1)
		p.do(http.MethodPost, chatPath, io.MultiReader(strings.NewReader(body))).from("b", 2).is(wholeStream("b"))
		if a.seen()[0].body != body || b.seen()[0].body != body {
			t.Error("a target did not get the whole body")
		}

		a.set(isDown)
		b.set(answersInKind("b"))
		p.post(chatPath, plainBody).from("b", 2).holds("choices.0.message.content", "b")
	})
}

func TestAHedgeWinsOverHTTP2And3(t *testing.T) {
	overHTTP2And3(t, func(t *testing.T, major int) {
		cancelled := make(chan struct{})
		a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
			pingsForEver(w, r)
			close(cancelled)
		})
		b := newTarget(t, streams(wholeStream("b")))
		p := startSecureProxy(t, major, a.block("a"), b.block("b", "tier 1"), classBlock("default", "ttft p95 1s"))
		p.chat().from("b", 2).is(wholeStream("b"))
		await(t, cancelled, "the loser's cancellation")
	})
}

func TestABrokenAnswerEndsInAnErrorOverHTTP2And3(t *testing.T) {
	overHTTP2And3(t, func(t *testing.T, major int) {
		a := newTarget(t, func(w http.ResponseWriter, _ *http.Request) {
			send(w, delta("half")+`data: {"choi`)
			panic(http.ErrAbortHandler)
		})
		startSecureProxy(t, major, a.block("a")).chat().from("a", 1).isCutAfter("half")
	})
}

func TestAClientThatLeavesOneStreamKeepsItsOthersOverHTTP2And3(t *testing.T) {
	for stage, sent := range map[string]string{"before the first token": roleChunk, "after it": delta("left")} {
		t.Run(stage, func(t *testing.T) {
			overHTTP2And3(t, func(t *testing.T, major int) {
				arrived, cancelled := make(chan struct{}), make(chan struct{})
				a := newTarget(t, func(w http.ResponseWriter, r *http.Request) {
					send(w, delta("kept"))
					select {
					case <-cancelled:
						send(w, finishChunk+doneChunk)
					case <-r.Context().Done():
					}
				})
				p := startSecureProxy(t, major, a.block("a"), classBlock("default", "ttft p95 10m"))
				kept, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(streamBody))
				if err != nil {
					t.Fatal(err)
				}
				defer kept.Body.Close()

				a.set(func(w http.ResponseWriter, r *http.Request) {
					send(w, sent)
					close(arrived)
					<-r.Context().Done()
					close(cancelled)
				})
				ctx, leave := context.WithCancel(t.Context())
				defer leave()
				if sent == roleChunk {
					go func() { <-arrived; leave() }()
				}
				if left, err := p.open(ctx, http.MethodPost, chatPath, strings.NewReader(streamBody)); err == nil {
					_ = left.Body.Close()
				}
				await(t, cancelled, "the target's work to be cancelled")

				if text, err := io.ReadAll(kept.Body); err != nil || string(text) != delta("kept")+finishChunk+doneChunk {
					t.Errorf("the other stream gave %q, %v", text, err)
				}
				eventually(t, "the slots are free", func() bool { return p.metric(`caddy_llm_failover_in_flight{target="a"}`) == 0 })
			})
		})
	}
}

func TestATLSTargetIsReachedAndVerifiedByItsHostname(t *testing.T) {
	secure := func(name, certified string, options ...string) (*target, string) {
		cert := newCertificate(t, certified)
		s := unstartedTarget(t, streams(wholeStream(name)))
		s.EnableHTTP2, s.TLS = true, &tls.Config{Certificates: []tls.Certificate{cert.pair}}
		s.StartTLS()
		trust := "transport http {\ntls_trust_pool file `" + cert.certPath + "`\n}"
		return s, targetBlock(name, strings.Replace(s.URL, "127.0.0.1", "localhost", 1)+"/v1", append(options, trust)...)
	}
	misnamed, first := secure("misnamed", "other.test")
	named, second := secure("named", "localhost", "tier 1")
	startProxy(t, first, second).chat().from("named", 2).is(wholeStream("named"))

	wantRequests(t, misnamed, 0)
	got := named.seen()[0]
	if _, port, _ := net.SplitHostPort(named.Listener.Addr().String()); got.TLS.ServerName != "localhost" || got.Host != "localhost:"+port || got.ProtoMajor != 2 {
		t.Errorf("the target was reached over %s with SNI %q and Host %q", got.Proto, got.TLS.ServerName, got.Host)
	}
}

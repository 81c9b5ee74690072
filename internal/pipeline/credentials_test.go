package pipeline_test

import (
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv/cloud"
)

// forEachCredential has a cloud as the preferred target, and b behind it.
func forEachCredential(t *testing.T, tokenLife time.Duration, prepare func(*sky), check func(t *testing.T, s *sky, p *proxy, name string, endpoint *cloud.Endpoint)) {
	t.Helper()
	for _, provider := range []string{"bedrock_invoke", "vertex", "foundry"} {
		t.Run(provider, func(t *testing.T) {
			s := newSky(t, tokenLife)
			endpoint, block := s.target(provider)
			prepare(s)
			p := startProxy(t, block, newTarget(t, answers(http.StatusOK, claudeAnswer)).block("b", "tier 1"), classBlock("default", "ttft p95 1m"))
			check(t, s, p, provider, endpoint)
			s.wantNoSecretIn(t, p.log()+p.ask(http.MethodGet, "/llm_failover/status", "").body)
		})
	}
}

// load has callers ask without rest until it is stopped, and fails the test on any answer but a 200.
type load struct {
	stop   func()
	counts sync.Map
}

func startLoad(p *proxy) *load {
	l, stopped := new(load), new(atomic.Bool)
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			for !stopped.Load() {
				response, err := p.open(p.t.Context(), http.MethodPost, messagesPath, strings.NewReader(claudeBody))
				if err != nil {
					p.t.Error(err)
					return
				}
				body, _ := io.ReadAll(response.Body)
				_ = response.Body.Close()
				if response.StatusCode != http.StatusOK {
					p.t.Errorf("got %d %s", response.StatusCode, body)
					return
				}
				count, _ := l.counts.LoadOrStore(response.Header.Get("LLM-Target"), new(atomic.Int64))
				count.(*atomic.Int64).Add(1)
			}
		})
	}
	l.stop = func() {
		stopped.Store(true)
		callers.Wait()
	}
	return l
}

func (l *load) from(target string) int64 {
	count, _ := l.counts.LoadOrStore(target, new(atomic.Int64))
	return count.(*atomic.Int64).Load()
}

func (l *load) awaitMoreFrom(t *testing.T, target string) {
	t.Helper()
	before := l.from(target)
	eventually(t, target+" has answered more", func() bool { return l.from(target) > before+30 })
}

// explanation is what the admin API says would become of a request.
func (p *proxy) explanation(body string, header ...string) reply {
	p.t.Helper()
	return p.ask(http.MethodPost, "/llm_failover/explain?path="+messagesPath, body, header...)
}

func TestTokensAreRenewedUnderLoadAndNoCallerNotices(t *testing.T) {
	forEachCredential(t, 3*time.Second, func(*sky) {}, func(t *testing.T, s *sky, p *proxy, name string, endpoint *cloud.Endpoint) {
		l := startLoad(p)
		defer l.stop()
		eventually(t, "the first token has expired", func() bool { return len(s.Issued()) >= 4 })
		l.awaitMoreFrom(t, name)
		if issued, calls := len(s.Issued()), len(endpoint.Received()); issued > calls/4 {
			t.Errorf("%d tokens for %d calls", issued, calls)
		}
	})
}

func TestARefusedTokenIsReplacedOnceUnderLoadFromARotatedFile(t *testing.T) {
	forEachCredential(t, time.Hour, func(*sky) {}, func(t *testing.T, s *sky, p *proxy, name string, _ *cloud.Endpoint) {
		l := startLoad(p)
		defer l.stop()
		for _, proof := range []string{"second-proof", "third-proof"} {
			l.awaitMoreFrom(t, name)
			if err := os.WriteFile(s.proof, []byte(proof), 0o600); err != nil {
				t.Fatal(err)
			}
			s.Expect(proof)
			s.Revoke()
		}
		l.awaitMoreFrom(t, name)
		if issued := len(s.Issued()); issued != 3 {
			t.Errorf("%d tokens were issued, want 3", issued)
		}
	})
}

func TestATargetThatRefusesTheNewTokenTooIsHeldOut(t *testing.T) {
	forEachCredential(t, time.Hour, func(*sky) {}, func(t *testing.T, s *sky, p *proxy, name string, endpoint *cloud.Endpoint) {
		eventually(t, "the cloud answers", func() bool { return p.post(messagesPath, claudeBody).header.Get("LLM-Target") == name })
		endpoint.Script(func(w http.ResponseWriter, r *http.Request) {
			answers(http.StatusUnauthorized, errorBody("no", r.Header.Get("Authorization")+r.Header.Get("X-Amz-Security-Token")))(w, r)
		})
		p.post(messagesPath, claudeBody).from("b", 3)
		p.post(messagesPath, claudeBody).from("b", 1)
		if issued := len(s.Issued()); issued != 2 {
			t.Errorf("%d tokens were issued, want 2", issued)
		}
	})
}

func TestATokenServiceThatGoesDownUnderLoadCostsNoRequest(t *testing.T) {
	forEachCredential(t, 2*time.Second, func(*sky) {}, func(t *testing.T, s *sky, p *proxy, name string, _ *cloud.Endpoint) {
		l := startLoad(p)
		defer l.stop()
		l.awaitMoreFrom(t, name)
		s.Set(cloud.Down)
		l.awaitMoreFrom(t, "b")
		eventually(t, "explain gives the reason", func() bool {
			why := p.explanation(claudeBody).body
			return strings.Contains(why, "no_credential") && strings.Contains(why, "answered 400")
		})
		s.Set(cloud.Up)
		l.awaitMoreFrom(t, name)
	})
}

func TestATokenServiceThatHangsFromTheStartHoldsNothingUp(t *testing.T) {
	forEachCredential(t, time.Hour, func(s *sky) { s.Set(cloud.Hung) }, func(t *testing.T, _ *sky, p *proxy, _ string, endpoint *cloud.Endpoint) {
		p.post(messagesPath, claudeBody).has("LLM-Target", "b")
		eventually(t, "explain gives the reason", func() bool { return strings.Contains(p.explanation(claudeBody).body, "has not answered") })
		p.post(messagesPath, claudeBody).from("b", 1)
		if calls := endpoint.Received(); len(calls) > 0 {
			t.Errorf("the cloud got %+v", calls)
		}
	})
}

func TestACallerIsToldOfAMissingCredentialButNotItsDetails(t *testing.T) {
	s := newSky(t, time.Hour)
	p := startProxy(t, targetBlock("a", s.Endpoint("vertex", "").Base(), "provider vertex", "credentials google {\nfile /absent/key.json\n}"))
	if got := p.post(messagesPath, claudeBody).fails(http.StatusBadGateway, "upstream_credentials"); strings.Contains(got.body, "absent") {
		t.Errorf("got %s", got.body)
	}
	eventually(t, "the log gives the reason", func() bool { return strings.Contains(p.log(), "/absent/key.json: no such file") })
}

func TestAReloadKeepsTheToken(t *testing.T) {
	s := newSky(t, time.Hour)
	_, block := s.target("vertex")
	p := startProxy(t, block)
	eventually(t, "the cloud answers", func() bool { return p.post(messagesPath, claudeBody).status == http.StatusOK })
	s.Set(cloud.Down)
	p.reload("llm_proxy", block)
	p.post(messagesPath, claudeBody).from("vertex", 1)
}

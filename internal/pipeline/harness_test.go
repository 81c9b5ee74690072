package pipeline_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/caddyserver/caddy/v2/modules/standard"
	"github.com/tidwall/gjson"

	_ "github.com/caddyllmfailover/caddy-llm-failover"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/embedded"
)

// giveUp only keeps a broken test from hanging.
const giveUp = 30 * time.Second

const (
	chatPath   = "/v1/chat/completions"
	streamBody = `{"model":"m","stream":true,"messages":[{"role":"user","content":"hi"}]}`
	plainBody  = `{"model":"m","messages":[{"role":"user","content":"hi"}]}`

	roleChunk   = `data: {"choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}` + "\n\n"
	finishChunk = `data: {"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}` + "\n\n"
	doneChunk   = "data: [DONE]\n\n"
)

func delta(text string) string {
	return fmt.Sprintf(`data: {"choices":[{"index":0,"delta":{"content":%q}}]}`+"\n\n", text)
}

func wholeStream(text string) string { return roleChunk + delta(text) + finishChunk + doneChunk }

// received is a request as a target saw it.
type received struct {
	*http.Request
	body string
}

// target is a scripted provider.
type target struct {
	*httptest.Server
	mu       sync.Mutex
	script   http.HandlerFunc
	requests []received
}

func newTarget(t *testing.T, script http.HandlerFunc) *target {
	t.Helper()
	s := unstartedTarget(t, script)
	s.Start()
	return s
}

func unstartedTarget(t *testing.T, script http.HandlerFunc) *target {
	t.Helper()
	s := &target{script: script}
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		s.mu.Lock()
		s.requests = append(s.requests, received{r, string(body)})
		script := s.script
		s.mu.Unlock()
		script(w, r)
	}))
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

func (s *target) set(script http.HandlerFunc) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.script = script
}

func (s *target) seen() []received {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]received(nil), s.requests...)
}

// block configures the target for the model m.
func (s *target) block(name string, options ...string) string {
	return targetBlock(name, s.URL+"/v1", options...)
}

func targetBlock(name, url string, options ...string) string {
	text := strings.Join(options, "\n")
	if !strings.Contains("\n"+text, "\nmodel ") {
		text += "\nmodel m"
	}
	return fmt.Sprintf("target %s %s {\n%s\n}\n", name, url, text)
}

func classBlock(name string, options ...string) string {
	return fmt.Sprintf("class %s {\n%s\n}\n", name, strings.Join(options, "\n"))
}

func send(w http.ResponseWriter, events string) {
	w.Header().Set("Content-Type", "text/event-stream")
	_, _ = io.WriteString(w, events)
	w.(http.Flusher).Flush()
}

func streams(events string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { send(w, events) }
}

func streamsThenHangs(events string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		send(w, events)
		<-r.Context().Done()
	}
}

func answers(status int, body string, header ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func errorBody(code, message string) string {
	return fmt.Sprintf(`{"error":{"code":%q,"message":%q}}`, code, message)
}

// proxy is a real Caddy. Its configuration is process-wide, so these tests do not run in parallel.
type proxy struct {
	t       *testing.T
	url     string
	logPath string
	client  *http.Client
	running *embedded.Proxy
	reloads int
}

// noProbes lets a test count every request that a target gets.
const noProbes = "probe {\nwhen never\n}\n"

func startProxy(t *testing.T, app ...string) *proxy {
	t.Helper()
	return startSite(t, "llm_proxy", noProbes+strings.Join(app, "\n"))
}

func startSite(t *testing.T, site, app string) *proxy {
	t.Helper()
	p := &proxy{t: t, logPath: filepath.Join(t.TempDir(), "log"), client: &http.Client{Timeout: giveUp, Transport: &http.Transport{}}}
	running, err := embedded.Start(t.Context(), p.config("127.0.0.1:0", site, app))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		p.client.CloseIdleConnections()
		if err := running.Stop(); err != nil {
			t.Error(err)
		}
	})
	p.url, p.running = running.URL(), running
	return p
}

func (p *proxy) config(listen, site, app string) embedded.Config {
	global := fmt.Sprintf("log {\noutput file `%s`\nlevel debug\n}\nllm_failover {\n%s\n}", p.logPath, app)
	return embedded.Config{Listen: listen, Global: global, Site: site, Admin: true}
}

func (p *proxy) reload(site string, app ...string) {
	p.t.Helper()
	p.reloads++
	if err := p.running.Reload(p.config("", fmt.Sprintf("header X-Reloads %d\n%s", p.reloads, site), noProbes+strings.Join(app, "\n"))); err != nil {
		p.t.Fatal(err)
	}
	p.settle()
}

// settle leaves the client with one connection, to the new server. The old one may reset a connection as it stops.
func (p *proxy) settle() {
	p.t.Helper()
	p.client.CloseIdleConnections()
	eventually(p.t, "the new configuration serves", func() bool {
		response, err := p.open(p.t.Context(), http.MethodGet, "/v1/models", nil)
		if err != nil {
			return false
		}
		_, _ = io.Copy(io.Discard, response.Body)
		return response.Body.Close() == nil && response.Header.Get("X-Reloads") == fmt.Sprint(p.reloads)
	})
}

// ask calls the admin API. It repeats a call that a change of configuration has dropped: Caddy replaces its admin endpoint each time.
func (p *proxy) ask(method, path, body string, header ...string) (got reply) {
	p.t.Helper()
	endpoint := &proxy{t: p.t, url: "http://" + p.running.AdminAddress(), client: &http.Client{Timeout: giveUp, Transport: &http.Transport{DisableKeepAlives: true}}}
	eventually(p.t, "the admin endpoint answers", func() bool {
		response, err := endpoint.open(p.t.Context(), method, path, strings.NewReader(body), append(header, "Content-Type", "application/json")...)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		got = reply{p.t, response.StatusCode, response.Header, string(text)}
		return err == nil
	})
	return got
}

func (p *proxy) log() string {
	p.t.Helper()
	text, err := os.ReadFile(p.logPath)
	if err != nil {
		p.t.Fatal(err)
	}
	return string(text)
}

type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func (p *proxy) open(ctx context.Context, method, path string, body io.Reader, header ...string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, p.url+path, body)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(header); i += 2 {
		request.Header.Add(header[i], header[i+1])
	}
	return p.client.Do(request)
}

func (p *proxy) do(method, path string, body io.Reader, header ...string) reply {
	p.t.Helper()
	response, err := p.open(p.t.Context(), method, path, body, header...)
	if err != nil {
		p.t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		p.t.Fatalf("reading the response: %v, after %.200q", err, text)
	}
	return reply{p.t, response.StatusCode, response.Header, string(text)}
}

func (p *proxy) post(path, body string, header ...string) reply {
	p.t.Helper()
	return p.do(http.MethodPost, path, strings.NewReader(body), header...)
}

func (p *proxy) chat(header ...string) reply {
	p.t.Helper()
	return p.post(chatPath, streamBody, header...)
}

// from asserts a 200 from a target after a number of attempts.
func (r reply) from(target string, attempts int) reply {
	r.t.Helper()
	if r.status != http.StatusOK {
		r.t.Fatalf("status %d, want 200: %.300s", r.status, r.body)
	}
	return r.has("LLM-Target", target).has("LLM-Attempts", fmt.Sprint(attempts))
}

func (r reply) has(name, want string) reply {
	r.t.Helper()
	if got := r.header.Get(name); got != want {
		r.t.Errorf("%s is %q, want %q", name, got, want)
	}
	return r
}

func (r reply) is(body string) reply {
	r.t.Helper()
	if r.body != body {
		r.t.Errorf("the body is\n%.600q, want\n%.600q", r.body, body)
	}
	return r
}

// holds asserts a value in a JSON body.
func (r reply) holds(path, want string) reply {
	r.t.Helper()
	if got := gjson.Get(r.body, path).String(); got != want {
		r.t.Errorf("%s is %q, want %q, in %d %.600s", path, got, want, r.status, r.body)
	}
	return r
}

func (r reply) fails(status int, code string) reply {
	r.t.Helper()
	if got := gjson.Get(r.body, "error.code").String(); r.status != status || got != code {
		r.t.Errorf("got %d %q, want %d %q: %.300s", r.status, got, status, code, r.body)
	}
	return r
}

func wantRequests(t *testing.T, s *target, want int) {
	t.Helper()
	if got := len(s.seen()); got != want {
		t.Errorf("the target got %d requests, want %d", got, want)
	}
}

func await(t *testing.T, signal <-chan struct{}, what string) {
	t.Helper()
	select {
	case <-signal:
	case <-time.After(giveUp):
		t.Fatalf("still waiting for %s", what)
	}
}

// eventually polls for the work of a background loop.
func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	ticker, limit := time.NewTicker(20*time.Millisecond), time.After(giveUp)
	defer ticker.Stop()
	for !holds() {
		select {
		case <-ticker.C:
		case <-limit:
			t.Fatalf("still waiting until %s", what)
		}
	}
}

package sim

import (
	"context"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	chatPath   = "/v1/chat/completions"
	streamBody = `{"model":"m","stream":true,"max_tokens":5,"messages":[{"role":"user","content":"hi"}]}`
)

// fixture is a region with a client of its own.
type fixture struct {
	*Region
	t      *testing.T
	client *http.Client
	header http.Header
}

func start(t *testing.T, opts Options) *fixture {
	t.Helper()
	region, err := Start(opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(region.Close)
	client := &http.Client{Transport: &http.Transport{}}
	t.Cleanup(client.CloseIdleConnections)
	return &fixture{Region: region, t: t, client: client, header: http.Header{}}
}

func (f *fixture) setFault(fault Fault) {
	f.t.Helper()
	if err := f.SetFault(fault); err != nil {
		f.t.Fatal(err)
	}
}

// do sends a POST, or a GET when there is no body.
func (f *fixture) do(ctx context.Context, path, body string) (*http.Response, error) {
	method := http.MethodPost
	if body == "" {
		method = http.MethodGet
	}
	req, err := http.NewRequestWithContext(ctx, method, "http://"+f.Addr()+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = f.header
	return f.client.Do(req)
}

type received struct {
	status int
	header http.Header
	body   string
	err    error
}

func (f *fixture) call(path, body string) received {
	resp, err := f.do(f.t.Context(), path, body)
	if err != nil {
		return received{err: err}
	}
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	return received{resp.StatusCode, resp.Header, string(data), err}
}

// open starts a chat stream and returns once its 200 has arrived.
func (f *fixture) open() io.ReadCloser {
	f.t.Helper()
	resp, err := f.do(f.t.Context(), chatPath, streamBody)
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(func() { _ = resp.Body.Close() })
	want(f.t, "status", resp.StatusCode, http.StatusOK)
	return resp.Body
}

// await has no deadline of its own, so that it cannot fail on a slow machine.
func (f *fixture) await(reached func(Counters) bool) {
	for !reached(f.Counters()) {
		runtime.Gosched()
	}
}

// join concatenates the values at a path in the body, or in each of its whole events.
func (r received) join(path string) string {
	if gjson.Valid(r.body) {
		return gjson.Get(r.body, path).String()
	}
	var joined strings.Builder
	for line := range strings.Lines(r.body) {
		if data, ok := strings.CutPrefix(line, "data: "); ok && gjson.Valid(data) {
			joined.WriteString(gjson.Get(data, path).String())
		}
	}
	return joined.String()
}

func want[T comparable](t *testing.T, what string, got, expected T) {
	t.Helper()
	if got != expected {
		t.Errorf("%s: got %v, want %v", what, got, expected)
	}
}

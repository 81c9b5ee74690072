package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/operator/operatortest"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// desk runs commands against an admin endpoint of its own.
type desk struct {
	*operatortest.Backend
	t       *testing.T
	address string
	stdin   string
	// onOutput, if set, sees all that has been printed after each write. It may interrupt the command.
	onOutput func(printed string, interrupt func())
}

func newDesk(t *testing.T, options string) *desk {
	backend := operatortest.New(t, options)
	return &desk{Backend: backend, t: t, address: operatortest.Serve(t, backend)}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func (d *desk) try(args ...string) (string, error) {
	ctx, interrupt := context.WithCancel(d.t.Context())
	defer interrupt()
	var out strings.Builder
	cmd := &cobra.Command{Use: "llm-failover", SilenceUsage: true}
	addSubcommands(cmd)
	cmd.SetArgs(append(args, "--address", d.address))
	cmd.SetIn(strings.NewReader(d.stdin))
	cmd.SetOut(writerFunc(func(p []byte) (int, error) {
		out.Write(p)
		if d.onOutput != nil {
			d.onOutput(out.String(), interrupt)
		}
		return len(p), nil
	}))
	cmd.SetErr(io.Discard)
	err := cmd.ExecuteContext(ctx)
	return out.String(), err
}

func (d *desk) run(args ...string) string {
	d.t.Helper()
	out, err := d.try(args...)
	if err != nil {
		d.t.Fatalf("%v: %v", args, err)
	}
	return out
}

// expectInOrder ignores how the text is spaced and wrapped.
func expectInOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	t.Log("\n" + text)
	rest := strings.Join(strings.Fields(text), " ")
	for _, part := range parts {
		_, after, found := strings.Cut(rest, part)
		if !found {
			t.Fatalf("%q is missing or out of order", part)
		}
		rest = after
	}
}

func TestAdminAddressComesFromAConfigOrAURL(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	file := filepath.Join(t.TempDir(), "caddy.json")
	if err := os.WriteFile(file, fmt.Appendf(nil, `{"admin": {"listen": %q}}`, d.address), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, flags := range []adminFlags{{config: file}, {address: "http://" + d.address + "/"}} {
		if found, err := flags.find(); err != nil || found.address != d.address {
			t.Errorf("%+v: got %v, %v", flags, found, err)
		}
	}
}

func TestAWrongEndpointIsNamed(t *testing.T) {
	for body, code := range map[string]int{"404 page not found": 404, "<html>": 200, "{}": 200} {
		other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, body, code) }))
		d := desk{t: t, address: other.Listener.Addr().String()}
		if _, err := d.try("status"); err == nil || !strings.Contains(err.Error(), "not the admin endpoint of a Caddy with this plugin") {
			t.Errorf("%s: got %v", body, err)
		}
		other.Close()
	}
	absent := desk{t: t, address: "unix/" + filepath.Join(t.TempDir(), "absent")}
	if _, err := absent.try("status"); err == nil || !strings.Contains(err.Error(), "start Caddy, or name its endpoint") {
		t.Errorf("got %v", err)
	}
}

func TestAdminMistakes(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	for args, message := range map[string]string{
		"status --interval 0s":                     "--interval is 0s",
		"drain":                                    "name a target",
		"drain ..":                                 "name a target",
		"drain owl?":                               `there is no target "owl?"; the targets are hosted, own`,
		"drain own --undo --wait":                  "remove --wait",
		"fault own":                                "name the kind",
		"fault own 503":                            "give --for",
		"fault own delay --for 1m":                 "needs --delay",
		"fault own 503 --for 1m --delay 1s":        "only with the kind delay",
		"fault own 503 --for 1m --share 50":        `--share is "50"`,
		"fault own 503 --for 1m --share NaN":       `--share is "NaN"`,
		"fault own 503 --clear":                    "give only the target",
		"fault own 503 --for 1m":                   "add fault_injection",
		"explain":                                  "there is no request to explain",
		"explain absent.json":                      "open absent.json",
		"explain --model llama -H secret":          "-H number 1 is not a header",
		"explain --model llama --path completions": "start it with a slash",
	} {
		if _, err := d.try(strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), message) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: got %v, want %q", args, err, message)
		}
	}
}

func TestDrainWaitsForTheLastRequest(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	attempts := []*admission.Attempt{d.Begin("llama", "chat").Next(d.Now()).Attempt, d.Begin("llama", "chat").Next(d.Now()).Attempt}

	d.onOutput = func(_ string, interrupt func()) { interrupt() }
	if _, err := d.try("drain", "own", "--wait"); err == nil || !strings.Contains(err.Error(), "2 in flight; own is still drained") {
		t.Errorf("interrupted: got %v", err)
	}
	d.onOutput = func(string, func()) {
		if len(attempts) > 0 {
			attempts[0].Finish(admission.Outcome{Result: admission.Cancelled}, d.Now())
			attempts = attempts[1:]
		}
	}
	expectInOrder(t, d.run("drain", "own", "--wait"), "own is drained, with 2 in flight", "--undo", "1 in flight", "nothing in flight")
	expectInOrder(t, d.run("drain", "hosted"), "!! NONE ADMITTED for llama (chat)")
	expectInOrder(t, d.run("drain", "own", "--undo")+d.run("status"), "no longer drained", "!! DRAINED hosted (0 in flight)", "Goes to own")
}

func TestFaultIsLoudUntilCleared(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	d.Inputs.Faults = new(upstream.Faults)
	expectInOrder(t, d.run("fault", "own", "delay", "--delay", "2s", "--share", "25%", "--for", "30m"), "own: 25% of attempts are delayed by 2s for the next 30m0s")
	out := d.run("status")
	expectInOrder(t, out, "fault own --clear", "own [FAULT]")
	if !strings.HasPrefix(out, "!! FAULT INJECTED") {
		t.Error("the fault is not on top")
	}
	if out := d.run("fault", "own", "--clear") + d.run("status"); strings.Contains(out, "FAULT") || !strings.Contains(out, "own fault_cleared") {
		t.Errorf("got\n%s", out)
	}
}

func TestExplain(t *testing.T) {
	d := newDesk(t, operatortest.TwoRegions)
	d.Play(20, "llama", "chat")
	expectInOrder(t, d.run("explain", "--model", "llama", "-H", "x-class:  chat", "-H", "Host: llm.test", "--tenant", "acme"),
		"llama, chat, streamed", "Tenant acme", "Class chat: ttft p95 800ms", "Goes to own, and to hosted too after",
		"own: ok, first choice", "pass policy", "pass readiness", "pass tail", "pass capacity", "pass failover", "budget", "hosted: unproven, backup")
	if d.Explained.Host != "llm.test" {
		t.Errorf("the host is %q", d.Explained.Host)
	}
	d.Play(20, "llama", "chat", "own")
	d.stdin = "\ufeff" + `{"model": "other", "messages": []}` + "\r\n"
	expectInOrder(t, d.run("explain", "-", "--model", "llama", "--class", "chat"), "not streamed", "Goes to hosted", "own: FAILING", "FAIL readiness")

	for path, want := range map[string]string{"/v1/embeddings": "embeddings", "/v1/completions": "completions", "/v1/responses": "responses", "/v1/messages?beta=true": "messages"} {
		var got struct {
			API    string
			Stream bool
		}
		if err := json.Unmarshal([]byte(d.run("explain", "--model", "llama", "--path", path, "--json")), &got); err != nil || got.API != want || got.Stream != (want != "embeddings") {
			t.Errorf("%s: got %+v, %v", path, got, err)
		}
	}
}

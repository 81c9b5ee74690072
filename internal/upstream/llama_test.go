package upstream

import (
	"bufio"
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// startLlamaCpp returns the origin of a real server, whose model recites " alpha bravo charlie …".
func startLlamaCpp(t *testing.T) *url.URL {
	script := testenv.Shared(t, "tools/make_tiny_gguf.py")
	program, err := exec.LookPath(cmp.Or(os.Getenv("LLAMA_SERVER"), "llama-server"))
	if err != nil {
		testenv.Missing(t, "needs llama.cpp: set LLAMA_SERVER to its llama-server: "+err.Error())
	}
	if _, err := exec.LookPath("python3"); err != nil {
		testenv.Missing(t, "needs python3 to write the test model")
	}
	weights := filepath.Join(t.TempDir(), "tiny.gguf")
	if output, err := exec.CommandContext(t.Context(), "python3", script, weights).CombinedOutput(); err != nil {
		t.Fatalf("writing the test model: %v\n%s", err, output)
	}
	spare := httptest.NewServer(nil)
	origin, _ := url.Parse(spare.URL)
	spare.Close()
	host, port, _ := net.SplitHostPort(origin.Host)
	server := exec.CommandContext(t.Context(), program, "-m", weights, "--host", host, "--port", port,
		"--parallel", "2", "-c", "2048", "-t", "1", "--threads-http", "32", "--offline", "--cache-ram", "0", "--temp", "0")
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	client := clientOf(t, origin.String(), prefills)
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if response, err := client.Get(t.Context(), origin.String()+"/health"); err == nil {
			if _ = response.Body.Close(); response.StatusCode == http.StatusOK {
				return origin
			}
		}
	}
	t.Fatal("llama.cpp did not start")
	return nil
}

// cutAfter passes on a server's stream up to a word, and then sends the extra events and breaks off.
func cutAfter(origin *url.URL, word, extra string) http.HandlerFunc {
	proxy := httputil.NewSingleHostReverseProxy(origin)
	proxy.Transport = &http.Transport{DisableKeepAlives: true}
	return func(w http.ResponseWriter, r *http.Request) {
		whole := httptest.NewRecorder()
		proxy.ServeHTTP(whole, r)
		for lines := bufio.NewScanner(whole.Body); lines.Scan(); {
			if flush(w, lines.Text()+"\n"); strings.Contains(lines.Text(), `" `+word+`"`) {
				flush(w, "\n"+extra)
				return
			}
		}
	}
}

func TestLlamaCppContinues(t *testing.T) {
	const (
		options = `{"model":"m","stream":true,"stream_options":{"include_usage":true},"max_tokens":9,`
		user    = `"messages":[{"role":"user","content":"hi"}`
	)
	origin := startLlamaCpp(t)
	llama := clientOf(t, origin.String()+"/v1", prefills)
	// llama.cpp closes the connection after each stream, unannounced, which a prompt next call can run into.
	llama.pool.transport.Transport.DisableKeepAlives = true
	for name, c := range map[string]struct {
		api          *wire.API
		prompt, tail string
	}{
		"chat":             {wire.Chat, user + "]", ""},
		"caller's prefill": {wire.Chat, user + `,{"role":"assistant","content":" alpha bravo"}]`, ""},
		"prefill in parts": {wire.Chat, user + `,{"role":"assistant","content":[{"type":"text","text":" alpha"}]}]`, ""},
		"completions":      {wire.Completions, `"prompt":"hi alpha"`, ""},
		// Sent back with its space, the text would make the model start again.
		"cut after a space": {wire.Chat, user + "]", " "},
	} {
		t.Run(name, func(t *testing.T) {
			body := options + c.prompt + "}"
			unbroken := drain(t, mustSend(t, llama, callOf(t, c.api, body)))

			original, stream, extra := resumableCall(t, c.api, body), "", ""
			call := original
			if c.tail != "" {
				extra = events(delta(c.tail))
			}
			for _, client := range []*Client{serve(t, prefills, cutAfter(origin, "delta", extra)), serve(t, prefills, cutAfter(origin, "foxtrot", "")), llama} {
				answer := mustSend(t, client, call)
				stream += drain(t, answer)
				equal(t, "broken", answer.Withheld != nil, client != llama)
				call = continuing(original, answer)
			}
			wantOneStream(t, stream)
			// The space was a token of its own.
			words := strings.Fields(textOf(unbroken))[:9-len(c.tail)]
			equal(t, "the text", textOf(stream), " "+strings.Join(words, " "))
			equal(t, "the output tokens", fmt.Sprint(values(stream, "usage.completion_tokens")), "[9]")
			for _, field := range []string{"usage.prompt_tokens", "usage.total_tokens"} {
				equal(t, field, fmt.Sprint(values(stream, field)), fmt.Sprint(values(unbroken, field)))
			}
		})
	}
}

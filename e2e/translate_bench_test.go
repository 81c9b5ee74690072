//go:build linux

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

// agentHistory is a chat or Messages request of about this size: tool calls, with source code as their results.
func agentHistory(api, model string, size int) []byte {
	code, _ := json.Marshal(strings.Repeat("\tif err := run(ctx, \"name\"); err != nil {\n\t\treturn err\n\t}\n// What the next step is for.\n", 32))
	turn := `,{"role":"assistant","tool_calls":[{"id":"call_%dx","type":"function","function":{"name":"f","arguments":"{\"path\":\"a.go\"}"}}]},{"role":"tool","tool_call_id":"call_%[1]dx","content":%s}`
	if api == "messages" {
		turn = `,{"role":"assistant","content":[{"type":"tool_use","id":"call_%dx","name":"f","input":{"path":"a.go"}}]},{"role":"user","content":[{"type":"tool_result","tool_use_id":"call_%[1]dx","content":%s}]}`
	}
	body := fmt.Appendf(nil, `{"model":%q,"max_tokens":20,"messages":[{"role":"user","content":"Fix the build."}`, model)
	for i := 0; len(body) < size; i++ {
		body = fmt.Appendf(body, turn, i, code)
	}
	return append(body, "]}"...)
}

// BenchmarkTranslation measures the CPU time of the real binary for one request: with no translating
// target for its model, with one that is not needed, and translated. The three take turns.
func BenchmarkTranslation(b *testing.B) {
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		_, _ = io.WriteString(w, `{"choices":[{"message":{"content":"a"},"finish_reason":"stop"}],"content":[{"type":"text","text":"a"}],"stop_reason":"end_turn"}`)
	}))
	defer upstream.Close()
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	check(err)
	address := listener.Addr().String()
	check(listener.Close())
	targets := "target native %[1]s {\nmodel plain\nmodel judged\n}\n"
	for _, api := range []string{"chat", "messages"} {
		targets += "target " + api + " %[1]s {\ntier 1\ntranslate\napis " + api + "\nmodel judged\nmodel only-" + api + "\n}\n"
	}
	config := filepath.Join(b.TempDir(), "Caddyfile")
	check(os.WriteFile(config, fmt.Appendf(nil, "{\nadmin off\npersist_config off\nllm_failover {\nprobe {\nwhen never\n}\n"+targets+
		"class default {\n"+patient+"\n}\n}\n}\nhttp://%[2]s {\nbind 127.0.0.1\nllm_proxy\n}\n", upstream.URL, address), 0o600))
	proxy := exec.CommandContext(b.Context(), caddy, "run", "--config", config)
	proxy.Env = []string{"HOME=" + b.TempDir()}
	check(proxy.Start())
	b.Cleanup(func() { _ = proxy.Wait() }) // its context has killed it

	post := func(path string, body []byte) error {
		request, _ := http.NewRequestWithContext(b.Context(), http.MethodPost, "http://"+address+path, bytes.NewReader(body))
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if text, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s", response.Status, text)
		}
		return nil
	}
	for started := time.Now(); post("/v1/messages", agentHistory("messages", "plain", 0)) != nil; time.Sleep(50 * time.Millisecond) {
		if time.Since(started) > time.Minute {
			b.Fatal("the proxy does not serve")
		}
	}
	// ticks is the proxy's user and system time, in hundredths of a second.
	ticks := func() (total float64) {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", proxy.Process.Pid))
		check(err)
		for _, field := range strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))[11:13] {
			n, _ := strconv.ParseFloat(field, 64)
			total += n
		}
		return total
	}
	for _, way := range [][3]string{{"chat", "/v1/chat/completions", "messages"}, {"messages", "/v1/messages", "chat"}} {
		for _, size := range []int{400_000, 4_000_000} {
			b.Run(fmt.Sprintf("%s-to-%s/%dKB", way[0], way[2], size/1000), func(b *testing.B) {
				var spent [3]float64
				batch := 40_000_000 / size
				for b.Loop() {
					for i, model := range []string{"plain", "judged", "only-" + way[2]} {
						body, before := agentHistory(way[0], model, size), ticks()
						for range batch {
							check(post(way[1], body))
						}
						spent[i] += ticks() - before
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(10*spent[2]/float64(b.N*batch), "translated-ms")
				b.ReportMetric(spent[1]/spent[0], "judged/plain")
				b.ReportMetric(spent[2]/spent[0], "translated/plain")
			})
		}
	}
}

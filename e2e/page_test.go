//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// tab is a page in headless Chromium, with all that it has logged and asked for.
type tab struct {
	t   *testing.T
	ctx context.Context

	mu                sync.Mutex
	logged, requested []string
}

func newTab(t *testing.T) *tab {
	t.Helper()
	names := []string{"chromium", "chromium-browser", "google-chrome"}
	found := slices.IndexFunc(names, func(name string) bool { _, err := exec.LookPath(name); return err == nil })
	if found < 0 {
		testenv.Missing(t, "needs chromium")
	}
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(names[found]), chromedp.Headless, chromedp.DisableGPU, chromedp.WindowSize(1280, 600),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("host-resolver-rules", "MAP *.test 127.0.0.1"), chromedp.Flag("no-proxy-server", true),
	}
	for _, flag := range []string{
		"disable-background-networking", "disable-component-update", "disable-sync", "disable-quic", "no-first-run", "disable-dev-shm-usage",
	} {
		options = append(options, chromedp.Flag(flag, true))
	}
	ctx, stopBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	b := &tab{t: t, ctx: ctx}
	var listeners sync.WaitGroup
	t.Cleanup(func() { closeTab(); stopBrowser(); listeners.Wait() })

	note := func(list *[]string, text string) {
		b.mu.Lock()
		defer b.mu.Unlock()
		*list = append(*list, text)
	}
	must(t, chromedp.Listen(ctx, func(event any) {
		if sent, ok := event.(*network.EventRequestWillBeSent); ok {
			note(&b.requested, sent.Request.URL)
		}
	}))
	messages := chromedp.Console(ctx)
	listeners.Go(func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			note(&b.logged, message.String())
		}
	})
	return b
}

func (b *tab) do(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	must(b.t, chromedp.Do(ctx, action))
}

// eval gives the value of a JavaScript expression, as a string.
func (b *tab) eval(expression string) string {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	value, err := chromedp.Run(ctx, chromedp.Evaluate[string]("String("+expression+")"))
	must(b.t, err)
	return value
}

func (b *tab) until(condition string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); b.eval("Boolean("+condition+")") != "true"; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s; the page says:\n%s", condition, b.eval("document.body.innerText"))
		}
	}
}

// untilShown waits for an element whose text matches a regular expression.
func (b *tab) untilShown(selector, pattern string) {
	b.t.Helper()
	b.until(fmt.Sprintf("[...document.querySelectorAll(%q)].some((e) => new RegExp(%q).test(e.textContent))", selector, pattern))
}

func (b *tab) untilUpdated() {
	b.t.Helper()
	const stamp = `document.querySelector("#verdict small").textContent`
	b.until(fmt.Sprintf("%s !== %q", stamp, b.eval(stamp)))
}

// press sets the condition of the local region.
func (b *tab) press(condition string) {
	b.t.Helper()
	button := fmt.Sprintf(`[data-press="regions/us-east/%s"]`, condition)
	b.do(chromedp.Click(chromedp.CSS(button)))
	b.untilShown(button+`[aria-pressed="true"]`, condition)
}

// wantQuiet requires an empty console, and requests to no other origin.
func (b *tab) wantQuiet(origin string) {
	b.t.Helper()
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.logged) > 0 {
		b.t.Errorf("the console has %q", b.logged)
	}
	if !slices.ContainsFunc(b.requested, func(url string) bool { return strings.HasSuffix(url, "format=json") }) {
		b.t.Errorf("the page's own requests were not seen among %q", b.requested)
	}
	for _, url := range b.requested {
		if !strings.HasPrefix(strings.Replace(url, pageLogin+"@", "", 1), origin+"/") && url != "data:," {
			b.t.Errorf("the page asked for %s", url)
		}
	}
}

func runToEnd(t *testing.T, program string, args ...string) string {
	t.Helper()
	command := start(t, nil, program, args...)
	must(t, command.wait(t))
	return command.output(t)
}

func TestPageFollowsAnOutageOfTheDemo(t *testing.T) {
	b := newTab(t)
	demo := start(t, nil, caddy, "llm-failover", "demo", "--listen", "127.0.0.1:0")
	origin := demo.untilPrinted(t, `(http://127\.0\.0\.1:\d+)/status\n`)
	admin := demo.untilPrinted(t, `status --address (\S+)\n`)
	b.do(chromedp.Navigate(origin + "/status"))
	b.press("healthy")
	b.untilShown("#buttons", "paused")
	b.untilShown("h1", "traffic goes to us-east")
	// A shift has a prediction only if its target has been measured.
	b.untilShown(`tr[data-key="demo eu-west"] .standing`, " ok")
	b.untilShown(`tr[data-key="demo ap-south"] .standing`, " ok")

	b.press("503")
	const local = `tr[data-key="demo us-east"]`
	b.untilShown("h1", "Degraded: batch has no admitted target; interactive goes to .* instead of us-east")
	b.untilShown("#verdict li", "us-east fails readiness: .+")
	b.untilShown(local+" summary .gate.fails", "readiness")
	b.untilShown(".banner.degraded", "batch on demo-large.*async")
	b.untilShown("#jobs", "batch: .* [1-9][0-9]* queued")
	b.untilShown(`#charts [data-key="interactive"] .legend`, "(eu-west|ap-south) [0-9]+%")
	b.untilShown(`#charts [data-key="interactive"] figcaption`, "ttft p95: latest [0-9]")
	b.untilShown(".budget", "network [0-9]+ms . queue and prefill")
	b.eval(`document.querySelector("#decisions .fold")?.click()`)
	b.untilShown("#decisions li", "shifted to .*predicted tail [0-9.]+m?sreal ([0-9]|not yet known)")

	b.eval(fmt.Sprintf(`(window.held = document.querySelector(%q), held.click(), held.focus(), scrollTo(0, 400))`, local+" summary"))
	b.untilUpdated()
	b.untilUpdated()
	if got := b.eval(`[document.activeElement === held, held.parentNode.open, scrollY > 200]`); got != "true,true,true" {
		t.Errorf("focus, open details and scrolling were kept: %s", got)
	}

	b.press("healthy")
	b.untilShown("h1", "traffic goes to us-east")
	b.untilShown("#jobs", "[0-9] completed")

	runToEnd(t, caddy, "llm-failover", "drain", "ap-south", "--address", admin)
	runToEnd(t, caddy, "llm-failover", "fault", "eu-west", "503", "--for", "10m", "--address", admin)
	b.untilShown(".banner.drained", "ap-south")
	b.untilShown(".banner.fault", "eu-west: 100% of attempts get a 503")
	if output := runToEnd(t, "sh", "-c", demo.untilPrinted(t, `(.* status --address \S+)\n`)); !strings.Contains(output, "FAULT INJECTED") {
		t.Errorf("the printed status line gave:\n%s", output)
	}
	b.wantQuiet(origin)

	demo.signal(t, os.Interrupt)
	must(t, demo.wait(t))
	b.untilShown("h1", "No contact")
	b.untilShown("#contact", "not the present")
}

func TestRunPrintsAStatusLineThatWorks(t *testing.T) {
	run := start(t, nil, caddy, "llm-failover", "run", "--admin", "--listen", "127.0.0.1:0", "--to", startRegion(t, "", sim.Fault{}).URL(), "--model", model)
	if output := runToEnd(t, "sh", "-c", run.untilPrinted(t, `(.* status --address \S+)\n`)); !strings.Contains(output, "target-1") {
		t.Errorf("got:\n%s", output)
	}
}

// pageLogin is the user and password that pageCaddyfile's bcrypt hash accepts.
const pageLogin = "ops:night"

// In pageCaddyfile, each llm_status is written before its guard, which Caddy must still run first.
const pageCaddyfile = `{
	admin 127.0.0.1:%[1]s
	persist_config off
	llm_failover {
		%[2]s
	}
}
(guard) {
	basic_auth {args[:]} {
		ops $2a$04$5fXgx/pgv8RUREViwaH76etB3i7kkGiOycFrVOTqLzUcIFV/TKapS
	}
}
http://:%[3]s {
	bind 127.0.0.1
	llm_proxy
	llm_status /open
	llm_status /exact
	import guard /exact
	llm_status /forbidden
	respond /forbidden 403
	handle /ops/llm* {
		llm_status
		import guard *
	}
	handle_path /stripped* {
		llm_status
		import guard *
	}
}
`

func startPageProxy(t *testing.T, app string) (origin, admin string) {
	t.Helper()
	adminPort, port, config := freePort(t), freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(config, fmt.Appendf(nil, pageCaddyfile, adminPort, app, port), 0o600))
	origin = "http://127.0.0.1:" + port
	start(t, nil, caddy, "run", "--config", config).untilServing(t, origin+"/open")
	return origin, "127.0.0.1:" + adminPort
}

func askPage(t *testing.T, method, url, body string) (int, http.Header) {
	t.Helper()
	request, err := http.NewRequestWithContext(bounded(t), method, url, strings.NewReader(body))
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	_, err = io.Copy(io.Discard, response.Body)
	must(t, err)
	return response.StatusCode, response.Header
}

func TestPageWorksAtAnyPathBehindItsGuard(t *testing.T) {
	b, region := newTab(t), startRegion(t, "", sim.Fault{})
	app := "probe {\nwhen never\n}\n"
	for i := range 100 {
		app += fmt.Sprintf("target pool-%d %s {\nmodel m\n}\n", i, region.URL())
	}
	origin, _ := startPageProxy(t, app)
	if status, _ := askPage(t, http.MethodGet, origin+"/forbidden", ""); status != http.StatusForbidden {
		t.Errorf("a refused path gave %d", status)
	}
	for _, path := range []string{"/exact", "/ops/llm", "/ops/llm/", "/stripped", "/stripped/"} {
		for _, query := range []string{"", "?format=json"} {
			if status, _ := askPage(t, http.MethodGet, origin+path+query, ""); status != http.StatusUnauthorized {
				t.Errorf("%s%s gave %d with no password", path, query, status)
			}
		}
		b.do(chromedp.Navigate(strings.Replace(origin, "//", "//"+pageLogin+"@", 1) + path))
		b.untilShown("h1", "No requests lately: traffic goes to pool-")
	}

	b.do(chromedp.EmulateViewport(360, 640))
	b.until(`document.querySelectorAll("tbody tr").length === 8`)
	b.do(chromedp.Click(chromedp.CSS(`[data-fold="targets m"]`)))
	b.untilUpdated()
	if got := b.eval(`[document.querySelectorAll("tbody tr").length, document.documentElement.scrollWidth <= innerWidth]`); got != "100,true" {
		t.Errorf("the rows, and whether they fit a phone: %s", got)
	}
	b.wantQuiet(origin)
}

const (
	// markup is all that a configured name may hold: control characters are refused there.
	markup  = `</script><img/src=x/onerror=alert(1)>"'&lt;`
	hostile = markup + "\r\nX-Injected: yes\x1b[2J\x1b]0;title\a\u009b31m\u202e"
)

func wantPrintable(t *testing.T, where, text string) {
	t.Helper()
	if strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || strings.Contains(text, "\nX-Injected") {
		t.Errorf("%s holds a control character: %q", where, text)
	}
}

func TestHostileTextStaysText(t *testing.T) {
	b := newTab(t)
	quoted, err := json.Marshal(hostile)
	must(t, err)
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusInternalServerError)
		fmt.Fprintf(w, `{"error":{"message":%[1]s,"type":%[1]s,"code":%[1]s}}`, quoted)
	}))
	t.Cleanup(provider.Close)
	// The store's error names its path, which may hold markup and a character that reverses the text after it.
	directory := filepath.Join(t.TempDir(), "<img src=x onerror=alert(1)>\u202e")
	must(t, os.Mkdir(directory, 0o700))
	store := filepath.Join(directory, "store.db")
	must(t, os.WriteFile(store, []byte("not a database"), 0o600))
	origin, admin := startPageProxy(t, fmt.Sprintf(strings.ReplaceAll(`store file ~%[4]s~
		probe {
			when never
		}
		target broken %[1]s/v1 {
			model *
			model ~%[3]s~
		}
		target sound %[2]s {
			tier 1
			model any-*
			model ~%[3]s~
		}`, "~", "`"), provider.URL, startRegion(t, "", sim.Fault{}).URL(), markup, store))

	for name, want := range map[string]int{
		markup:                     http.StatusOK,
		"any-" + markup:            http.StatusOK,
		"any-" + markup + "\u202e": http.StatusOK,
		markup + "!":               http.StatusInternalServerError, // only the broken target serves it
		"any-" + hostile:           http.StatusBadRequest,
	} {
		quotedName, err := json.Marshal(name)
		must(t, err)
		body := fmt.Sprintf(`{"model":%s,"messages":[{"role":"user","content":"Hello"}]}`, quotedName)
		for range 4 {
			status, header := askPage(t, http.MethodPost, origin+"/v1/chat/completions", body)
			if status/100 != want/100 || header.Get("X-Injected") != "" {
				t.Errorf("model %q: got %d with %v", name, status, header)
			}
			wantPrintable(t, "a header", fmt.Sprint(header))
		}
		for _, format := range []string{"--json=false", "--json"} {
			explain := start(t, nil, caddy, "llm-failover", "explain", "--address", admin, "--model", name, format)
			err := explain.wait(t)
			output := explain.output(t)
			wantPrintable(t, "explain", output)
			if explained := err == nil && strings.Contains(output, "onerror=alert(1)"); explained == (want == http.StatusBadRequest) {
				t.Errorf("explain of %q gave %v:\n%s", name, err, output)
			}
		}
	}

	b.do(chromedp.Navigate(origin + "/open"))
	// Only failures that go on for a while exclude a target, and so put their cause on the page.
	for ctx := bounded(t); !strings.Contains(b.eval("document.body.innerText"), "broken excluded"); time.Sleep(100 * time.Millisecond) {
		must(t, ctx.Err())
		askPage(t, http.MethodPost, origin+"/v1/chat/completions", `{"model":"any-name","messages":[{"role":"user","content":"Hello"}]}`)
	}
	b.untilShown(".banner.store", `<img src=x onerror=alert\(1\)>\\u202e`)
	text := b.eval(`document.title + document.querySelector("#verdict").textContent + document.querySelector("main").textContent`)
	wantPrintable(t, "the page", strings.ReplaceAll(text, "\u00a0", " "))
	if !strings.Contains(text, "model "+markup) || strings.Contains(text, "X-Injected") {
		t.Errorf("the page must show the configured name as written, and no text of a client or provider:\n%s", text)
	}
	if got := b.eval(`[document.images.length, document.scripts.length]`); got != "0,1" {
		t.Errorf("the page's images and scripts number %s", got)
	}
	b.wantQuiet(origin)

	for _, flag := range []string{"--all", "--json"} {
		output := runToEnd(t, caddy, "llm-failover", "status", "--address", admin, flag)
		if wantPrintable(t, "status "+flag, output); !strings.Contains(output, "onerror=alert(1)") {
			t.Errorf("status %s does not name the model:\n%s", flag, output)
		}
	}
}

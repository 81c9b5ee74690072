//go:build unix

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// guide is a reader who types the commands of docs/quick-start.md. Only the ports are changed, to free ones.
type guide struct {
	t *testing.T
	// blocks holds the page's shell blocks that have not been typed yet.
	blocks []string
	// shell is what earlier commands have left in the shell.
	shell string
	env   []string
}

func newGuide(t *testing.T) *guide {
	t.Helper()
	admin := "127.0.0.1:" + freePort(t)
	ports := strings.NewReplacer(":8000", ":"+freePort(t), ":8001", ":"+freePort(t), ":8080", ":"+freePort(t), "localhost:2019", admin)
	read := func(path string) string {
		text, err := os.ReadFile(path)
		must(t, err)
		return ports.Replace(string(text))
	}
	dir := t.TempDir()
	binary, err := filepath.Abs(caddy)
	must(t, err)
	must(t, os.Symlink(binary, filepath.Join(dir, "caddy")))
	must(t, os.Mkdir(filepath.Join(dir, "examples"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "examples", "quick-start.caddyfile"), []byte(read("../examples/quick-start.caddyfile")), 0o600))

	g := &guide{t: t, shell: "set -e; cd \"$CLONE\"\n", env: []string{"CADDY_ADMIN=" + admin, "CLONE=" + dir}}
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(read("../docs/quick-start.md"), -1) {
		g.blocks = append(g.blocks, match[1])
	}
	return g
}

// next gives the page's next block, which must have the words.
func (g *guide) next(words string) (block string) {
	g.t.Helper()
	if len(g.blocks) == 0 || !strings.Contains(g.blocks[0], words) {
		g.t.Fatalf("the next block should have %q; those left are %q", words, g.blocks)
	}
	block, g.blocks = g.blocks[0], g.blocks[1:]
	return block
}

// run types a block, and requires its output to match the patterns in their order.
func (g *guide) run(block string, patterns ...string) {
	g.t.Helper()
	command := start(g.t, g.env, "sh", "-c", g.shell+block)
	must(g.t, command.wait(g.t))
	if output := command.output(g.t); !regexp.MustCompile("(?s)" + strings.Join(patterns, ".*")).MatchString(output) {
		g.t.Fatalf("%s\nshould have printed %q, but printed:\n%s", block, patterns, output)
	}
	g.shell += regexp.MustCompile(`(?ms)^\w+\(\) \{.*?^\}\n`).FindString(block)
}

func TestTheQuickStartDoesWhatItSays(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		testenv.Missing(t, "needs curl")
	}
	g := newGuide(t)
	g.next("go build ./cmd/caddy") // as TestMain has

	var terminals []*process
	for line := range strings.Lines(g.next("caddy run")) {
		terminal := start(t, g.env, "sh", "-c", g.shell+"exec "+line)
		terminal.untilPrinted(t, `(The proxy is at|serving initial configuration)`)
		terminals = append(terminals, terminal)
	}
	g.run(g.next("ask()"), "200 OK", "Llm-Attempts: 1", "Llm-Target: one")
	g.run(g.next("drain one --undo"), "200 OK", "Llm-Target: two")

	terminals[0].signal(t, os.Interrupt)
	must(t, terminals[0].wait(t))
	g.run(g.next("llm-failover status"), slices.Concat(
		[]string{"Llm-Attempts: 2"}, slices.Repeat([]string{"Llm-Target: two"}, 3), []string{"200 OK", "Llm-Attempts: 1", "Llm-Target: two"},
		[]string{`one +- +0 +FAILING`, `two +- +0 +> `, "0 failed", "! one fails readiness: [^\n]*refused"})...)

	g.run(g.next("PATCH"), "ttft p95 500ms", "one", "two")
	if len(g.blocks) > 0 {
		t.Errorf("nothing has run %q", g.blocks)
	}
}

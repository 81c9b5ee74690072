//go:build unix

package e2e

import (
	"context"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"
)

// patience turns a hang into a failure. No test measures speed.
const patience = 2 * time.Minute

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

// process is a program that is killed when its test ends.
type process struct {
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
	err    error // set before exited closes
}

// start gives the program a private home and, of the caller's environment, only
// PATH, so that it finds no real key and no outbound proxy.
func start(t *testing.T, env []string, program string, args ...string) *process {
	t.Helper()
	return launch(t, env, exec.CommandContext(t.Context(), program, args...))
}

// startGroup is start for a program whose children must get its signals too.
func startGroup(t *testing.T, env []string, program string, args ...string) *process {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	return launch(t, env, cmd)
}

func launch(t *testing.T, env []string, cmd *exec.Cmd) *process {
	t.Helper()
	home := t.TempDir()
	p := &process{cmd: cmd, log: filepath.Join(home, "output"), exited: make(chan struct{})}
	log, err := os.Create(p.log)
	must(t, err)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	p.cmd.Env = append([]string{"HOME=" + home, "TMPDIR=" + home, "PATH=" + os.Getenv("PATH")}, env...)
	must(t, p.cmd.Start())
	go func() {
		p.err = p.cmd.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		<-p.exited
		if t.Failed() {
			output := p.output(t)
			t.Logf("%s ended with:\n%s", filepath.Base(cmd.Path), output[max(0, len(output)-4000):])
		}
	})
	must(t, log.Close())
	return p
}

func (p *process) output(t *testing.T) string {
	t.Helper()
	output, err := os.ReadFile(p.log)
	must(t, err)
	return string(output)
}

func (p *process) signal(t *testing.T, signal os.Signal) {
	t.Helper()
	if p.cmd.SysProcAttr != nil {
		must(t, syscall.Kill(-p.cmd.Process.Pid, signal.(syscall.Signal)))
		return
	}
	must(t, p.cmd.Process.Signal(signal))
}

// wait returns how the process ended.
func (p *process) wait(t *testing.T) error {
	t.Helper()
	select {
	case <-p.exited:
	case <-bounded(t).Done():
		t.Fatalf("%s is still running", p.cmd.Path)
	}
	return p.err
}

func (p *process) kill(t *testing.T) {
	t.Helper()
	p.signal(t, os.Kill)
	<-p.exited
}

// until polls for as long as the process lives.
func (p *process) until(t *testing.T, goal string, reached func(context.Context) bool) {
	t.Helper()
	for ctx := bounded(t); ; {
		exited := false
		select {
		case <-p.exited:
			exited = true
		case <-ctx.Done():
			t.Fatalf("gave up waiting for %s", goal)
		case <-time.After(20 * time.Millisecond):
		}
		if reached(ctx) {
			return
		}
		if exited {
			t.Fatalf("%s ended (%v) before %s", p.cmd.Path, p.err, goal)
		}
	}
}

// untilPrinted returns the first group of the pattern's first match.
func (p *process) untilPrinted(t *testing.T, pattern string) string {
	t.Helper()
	expression := regexp.MustCompile(pattern)
	var match []string
	p.until(t, "output that matches "+pattern, func(context.Context) bool {
		match = expression.FindStringSubmatch(p.output(t))
		return match != nil
	})
	return match[1]
}

func (p *process) untilServing(t *testing.T, url string) {
	t.Helper()
	p.until(t, "a 200 from "+url, func(ctx context.Context) bool {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
		must(t, err)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return false
		}
		must(t, response.Body.Close())
		return response.StatusCode == http.StatusOK
	})
}

func freePort(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	_, port, err := net.SplitHostPort(listener.Addr().String())
	must(t, err)
	return port
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

//go:build unix

package testenv

import (
	"cmp"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Redis is a real server of a test's own, on loopback. Call its methods from
// the test's goroutine.
type Redis struct {
	// Addr is its host and port, which a restart keeps.
	Addr string
	// Program is the path of the server, which can run as a sentinel too.
	Program string

	t       testing.TB
	dir     string
	args    []string
	process *os.Process
	exited  chan struct{} // nil while it is not running
}

// StartRedis starts redis-server, or the program named by REDIS_SERVER, and
// kills it when the test ends. It keeps nothing on disk unless args say so.
// In args, {port} stands for its port.
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	program, err := exec.LookPath(cmp.Or(os.Getenv("REDIS_SERVER"), "redis-server"))
	if err != nil {
		Missing(t, "needs redis-server on PATH, or a server named by REDIS_SERVER")
	}
	r := &Redis{t: t, Program: program, dir: t.TempDir(), args: args}
	t.Cleanup(r.Kill)
	// Another process may take the port between its choice and its use.
	for range 3 {
		r.Addr = freeAddress(t)
		if r.start() {
			return r
		}
	}
	t.Fatalf("Redis did not start:\n%s", r.log())
	return nil
}

// URL is the address for a server without TLS or a password.
func (r *Redis) URL() string { return "redis://" + r.Addr }

// Freeze stops the process. Connections stay open, and new ones are accepted.
func (r *Redis) Freeze() { r.signal(syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (r *Redis) Thaw() { r.signal(syscall.SIGCONT) }

// Kill ends the process, if it runs, with no chance to save anything.
func (r *Redis) Kill() {
	if r.exited != nil {
		_ = r.process.Kill() // It may have ended by itself.
		<-r.exited
		r.exited = nil
	}
}

// Restart kills the server and starts it again, with whatever it has on disk.
func (r *Redis) Restart() {
	r.t.Helper()
	r.Kill()
	// An outgoing connection may have the port for a moment.
	for range 50 {
		if r.start() {
			return
		}
		time.Sleep(100 * time.Millisecond)
	}
	r.t.Fatalf("Redis did not start again:\n%s", r.log())
}

func (r *Redis) signal(signal os.Signal) {
	if err := r.process.Signal(signal); err != nil {
		r.t.Fatalf("signalling Redis: %v", err)
	}
}

// start reports whether the server became ready.
func (r *Redis) start() bool {
	host, port, _ := net.SplitHostPort(r.Addr)
	args := slices.Concat([]string{"--bind", host, "--port", port, "--dir", r.dir, "--logfile", r.logPath(), "--save", ""}, r.args)
	for i := range args {
		args[i] = strings.ReplaceAll(args[i], "{port}", port)
	}
	os.Remove(r.logPath())
	command := exec.CommandContext(r.t.Context(), r.Program, args...)
	command.Cancel = nil // Cleanups that run before Kill may still need it.
	if err := command.Start(); err != nil {
		r.t.Fatalf("starting Redis: %v", err)
	}
	exited := make(chan struct{})
	r.process, r.exited = command.Process, exited
	go func() {
		defer close(exited)
		_ = command.Wait() // It is always killed, or has logged why not.
	}()
	for limit := time.After(time.Minute); !strings.Contains(r.log(), "Ready to accept connections"); {
		select {
		case <-exited:
			return false
		case <-limit:
			r.Kill()
			return false
		case <-time.After(5 * time.Millisecond):
		}
	}
	return true
}

func (r *Redis) logPath() string { return filepath.Join(r.dir, "redis.log") }

func (r *Redis) log() string {
	text, _ := os.ReadFile(r.logPath()) // It does not exist at first.
	return string(text)
}

func freeAddress(t testing.TB) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatalf("finding a free port: %v", err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

//go:build linux

package boltstore

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const childPath = "BOLTSTORE_TEST_PATH"

// child runs the calling test again in a process of its own.
func child(t *testing.T, path string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), childPath+"="+path)
	return cmd
}

func TestAcceptedJobsSurviveSIGKILL(t *testing.T) {
	if path := os.Getenv(childPath); path != "" {
		for s := New(path); ; {
			id := rand.Text()
			must(t, submit(t, s, id, 20_000))
			fmt.Println(id)
			_, err := s.Claim(t.Context(), "q", time.Now(), time.Hour)
			must(t, err)
		}
	}
	path := tempPath(t)
	var accepted []string
	for round := range 8 {
		cmd := child(t, path)
		out, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		for lines, n := bufio.NewScanner(out), 0; lines.Scan(); n++ {
			accepted = append(accepted, lines.Text())
			if n == 3+round {
				time.Sleep(time.Duration(round) * 200 * time.Microsecond) // to vary the point in the write
				must(t, cmd.Process.Kill())
			}
		}
		if _ = cmd.Wait(); cmd.ProcessState.Exited() {
			t.Fatalf("the writer ended by itself: %v", accepted)
		}
	}
	s := opened(t, path)
	for _, id := range accepted {
		if job, err := s.Get(t.Context(), id); err != nil || job.Status != store.Queued {
			t.Errorf("job %s is %q: %v", id, job.Status, err)
		}
	}
}

func TestAFullDiskRefusesAndHeals(t *testing.T) {
	path := os.Getenv(childPath)
	if path == "" {
		if out, err := child(t, tempPath(t)).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		return
	}
	space := func(bytes uint64) {
		must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: bytes, Max: 1 << 30}))
	}
	s := opened(t, path)
	for _, bytes := range []uint64{5000, 1 << 20} { // in the file's first write, and later
		id := fmt.Sprint(bytes)
		space(bytes)
		if err := submit(t, s, id, 8<<20); err == nil || isAnswer(err) {
			t.Fatalf("with %d bytes of space: %v", bytes, err)
		}
		if _, err := s.Get(t.Context(), id); !isAnswer(err) {
			t.Fatalf("reading the refused job: %v", err)
		}
		space(1 << 30)
		must(t, submit(t, s, id, 100))
	}
}

package bench

import (
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// cpuTime reads the process's CPU clock, which counts user and kernel time of
// all threads in nanoseconds. The figures in /proc move in steps of 10 ms.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var now unix.Timespec
	// This is the clock that clock_getcpuclockid(3) gives.
	if err := unix.ClockGettime(^int32(pid)<<3|schedulerClock, &now); err != nil {
		return 0, fmt.Errorf("reading the CPU clock: %w", err)
	}
	return time.Duration(now.Nano()), nil
}

func residentBytes(pid int) (float64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
	if err != nil {
		return 0, err
	}
	var size, resident float64
	_, err = fmt.Sscan(string(text), &size, &resident)
	return resident * float64(os.Getpagesize()), err
}

// allowFiles raises the limit on open files. Only a limit that is set explicitly passes to the proxies.
func allowFiles(needed int) error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	if limit.Cur = limit.Max; limit.Max < uint64(needed) {
		return fmt.Errorf("%d open files are needed, and the hard limit is %d; raise it, or choose other workloads", needed, limit.Max)
	}
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

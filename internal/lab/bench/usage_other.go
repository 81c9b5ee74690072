//go:build !linux

package bench

import (
	"errors"
	"time"
)

var errNeedsLinux = errors.New("the benchmark reads Linux's accounting of processes; run it on Linux")

func cpuTime(int) (time.Duration, error) { return 0, errNeedsLinux }

func residentBytes(int) (float64, error) { return 0, errNeedsLinux }

func allowFiles(int) error { return errNeedsLinux }

package admission_test

import (
	"flag"
	"testing"
)

var full = flag.Bool("full", false, "run the simulations at full length and on more seeds")

// quick reports whether the long simulations are cut down. The race detector slows them tenfold.
func quick() bool { return !*full && (testing.Short() || raceDetector) }

func seeds(usual int) uint64 {
	if *full {
		return uint64(10 * usual)
	}
	if quick() {
		return 1
	}
	return uint64(usual)
}

package admission

import (
	"flag"
	"runtime/debug"
	"slices"
	"testing"
)

var full = flag.Bool("full", false, "run the simulations at full length and on more seeds")

// quick reports whether the long simulations are cut down. The race detector slows them tenfold.
func quick() bool {
	info, ok := debug.ReadBuildInfo()
	return !*full && (testing.Short() || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}))
}

func seeds(usual int) uint64 {
	if *full {
		return uint64(10 * usual)
	}
	return uint64(usual)
}

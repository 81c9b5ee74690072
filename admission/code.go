package admission

// code says why a gate fails.
type code uint8

const (
	pass code = iota

	codeWrongAPI
	codeRequirement
	codeRegion
	codeNoFailover
	codeUseOn
	codeContext
	codeCredential
	codeState
	codeDrained

	codeFailing
	codeCooling
	codeDependency
	codeStalled
	codeRamping

	codeLate
	codeTooSlow
	codeUnproven

	codeFull
	codeReserved
	codeCrowded
	codeQueueing
	codeRateLimit
	codeYielding

	codeMoveTooSlow
)

var codeWords = [...]string{
	codeWrongAPI:    "api",
	codeRequirement: "requirement",
	codeRegion:      "region",
	codeNoFailover:  "no_failover",
	codeUseOn:       "use_on",
	codeContext:     "context_window",
	codeCredential:  "credential",
	codeState:       "state",
	codeDrained:     "drained",
	codeFailing:     "failing",
	codeCooling:     "cooling",
	codeDependency:  "dependency",
	codeStalled:     "stalled",
	codeRamping:     "ramping",
	codeLate:        "late",
	codeTooSlow:     "too_slow",
	codeUnproven:    "unproven",
	codeFull:        "full",
	codeReserved:    "reserved",
	codeCrowded:     "crowded",
	codeQueueing:    "queueing",
	codeRateLimit:   "rate_limit",
	codeYielding:    "yielding",
	codeMoveTooSlow: "move_too_slow",
}

// String gives the stable word, which is empty for a pass.
func (c code) String() string { return codeWords[c] }

// refuses reports whether a capacity code rests on configuration. The others
// rest on estimates, which redirect a request but never refuse it.
func (c code) refuses() bool { return c == codeFull || c == codeReserved }

// broken reports whether a readiness code says that an attempt would probably fail.
func (c code) broken() bool { return c == codeFailing || c == codeDependency || c == codeCooling }

package admission

import "time"

// State is where a target stands for one model and class.
type State string

// The states, in the order that a target goes through them.
const (
	Admitted   State = "admitted"
	Excluded   State = "excluded"
	Recovering State = "recovering"
)

// lane is the state of one class on one deployment.
type lane struct {
	excluded, recovering bool
	// carriedAt is the last request sent here as admitted.
	carriedAt time.Time
	// since is the time of the last change of state. Attempts begun earlier are not judged.
	since time.Time
	// cause and why describe the exclusion.
	cause Displacement
	why   string
	// doublings counts how often the dwell has doubled, and runDoublings the run needed.
	doublings, runDoublings int
	// run counts consecutive observations inside the objective; strongRun, those inside RecoverBelow.
	run, strongRun int
	// answeredRun counts consecutive answers while it is out, however late.
	answeredRun int
	onTrial     bool
	// fitsReduced says that a reduced request passed a trial, which opens the target to such requests alone.
	fitsReduced bool
	// confirmed says that live traffic has been answered in time since the last change of state.
	confirmed bool

	live, probed record
	windows      [len(metrics)]window
	// reducedWindows admit reduced requests against looser objectives, and prove nothing else.
	// Failing all newer evidence, so do formerWindows, from before the exclusion.
	reducedWindows, formerWindows [len(metrics)]window
	inFlight                      int
	// beaten says that the last first attempt here lost to its backup.
	beaten bool
	// observedAt is the last live observation.
	observedAt time.Time
	// probedAt is when a probe last counted for or against it.
	probedAt time.Time
	// repeatFailedAt is when a request last failed here for the second time.
	repeatFailedAt time.Time
	forecast       forecast
}

func (s seat) state(now time.Time) State {
	switch {
	case s.lane().excluded:
		return Excluded
	case s.rampShare(now) < 1:
		return Recovering
	}
	return Admitted
}

// gate names the gate that an exclusion fails.
func (l *lane) gate() Gate {
	if l.cause == OnSlow {
		return GateTail
	}
	return GateReadiness
}

// troubled reports signs, short of an exclusion, that the target is not at its normal speed.
func (s seat) troubled() bool {
	lane := s.lane()
	return lane.excluded || lane.recovering || lane.beaten || lane.live.troubled(s.class) || s.deployment.overdueRun >= stallRun
}

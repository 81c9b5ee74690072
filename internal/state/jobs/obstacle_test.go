package jobs

import (
	"testing"
	"time"
)

func TestWaitingJobsSayWhatFor(t *testing.T) {
	withRig(t, func(r *rig) {
		waitsFor := func() string { return r.service.Stats().Classes[0].WaitsFor }
		r.full.Store(true)
		r.submit("busy", 0)
		r.want(waitsFor(), "no room")

		others := r.OpenAccount()
		r.want(others.Need(1<<20), true)
		r.full.Store(false)
		time.Sleep(time.Second)
		r.want(waitsFor(), "max_memory has no room for the next")

		others.Release()
		time.Sleep(time.Second)
		r.want(waitsFor(), "their last try did not succeed, and they pause before the next")
	})
}

package soak

import (
	"errors"
	"testing"
)

func TestFiftyReloadsUnderLoadCutNoStream(t *testing.T) {
	r := startRig(t)
	r.reloadUnderLoad(1, 5)
	before := r.rest()
	r.reloadUnderLoad(2, 50)
	after := r.wantLevel(before)

	for _, end := range []string{cut, resumed, replied, queued, refused, timedOut} {
		if n := r.counted(end); n > 0 {
			t.Errorf("%d requests ended as %q", n, end)
		}
	}
	// A pool may still grow to what the clients can use at once, but not with the reloads.
	most := 2 * clients * len(r.regions)
	if after.connections > most {
		t.Errorf("%d connections to targets are open, want at most %d", after.connections, most)
	}
}

// reloadUnderLoad lets each configuration serve before the next replaces it.
func (r *rig) reloadUnderLoad(round uint64, reloads int) {
	defer r.load(round, []string{"default"}, patientManners)()
	for range reloads {
		answered := r.counted(whole)
		r.eventually("the clients are answered", func() error {
			if r.counted(whole) < answered+clients/4 {
				return errors.New("too few whole answers")
			}
			return nil
		})
		if r.t.Failed() {
			return
		}
		r.reload(roomy)
	}
}

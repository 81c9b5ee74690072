package watchdog

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestItFiresOnlyAtTheEndOfAWait(t *testing.T) {
	for name, last := range map[string]time.Duration{"as long": 10 * time.Second, "shorter": time.Second, "longer": time.Minute} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				expired := make(chan time.Time, 1)
				w := Watchdog{Expired: func() { expired <- time.Now() }, Started: time.Now()}
				defer w.Stop()
				for _, between := range []time.Duration{0, 0, time.Hour, 0, 0} {
					time.Sleep(between)
					w.Expect(10 * time.Second)
					time.Sleep(7 * time.Second)
					w.Rest()
				}
				began := w.Started.Add(w.Expect(last))
				if waited := (<-expired).Sub(began); waited != last {
					t.Errorf("it fired after %s, want %s", waited, last)
				}
			})
		})
	}
}

package upstream

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestWatchdogFiresOnlyAtTheEndOfAWait(t *testing.T) {
	for name, last := range map[string]time.Duration{"as long": 10 * time.Second, "shorter": time.Second, "longer": time.Minute} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancelCause(t.Context())
				w := watchdog{cancel: cancel, started: time.Now()}
				defer w.stop()
				for _, slowClient := range []time.Duration{0, 0, time.Hour, 0, 0} {
					time.Sleep(slowClient)
					asked := w.expect(10 * time.Second)
					time.Sleep(7 * time.Second)
					equal(t, "the silence", w.rest()-asked, 7*time.Second)
				}
				asked := w.expect(last)
				<-ctx.Done()
				equal(t, "the last wait", w.rest()-asked, last)
				equal(t, "the cause", context.Cause(ctx), ErrStalled)
			})
		})
	}
}

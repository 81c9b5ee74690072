package suggest

import (
	"testing"
	"time"
)

func TestLimitLeavesTimeForABackup(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct{ first, backup, want time.Duration }{
		{200 * ms, 0, 400 * ms},
		{201 * ms, 20 * ms, 500 * ms},
		{300 * ms, 800 * ms, 1200 * ms},
		{41 * time.Second, 0, 100 * time.Second},
		{0, 0, 100 * ms},
	} {
		if got := Limit(c.first, c.backup); got != c.want {
			t.Errorf("after %v and %v: got %v, want %v", c.first, c.backup, got, c.want)
		}
	}
}

package fleet

import (
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/redisstore"
)

// Out of touch, an instance trusts what it last heard of the others' demand for
// trustTime, and then lets it fade to nothing over fadeTime.
const (
	trustTime = 30 * time.Second
	fadeTime  = time.Minute
)

// capacity names a configured capacity as an [admission.Load] does.
type capacity struct{ target, model string }

func capacityOf(load admission.Load) capacity { return capacity{load.Target, load.Model} }

// share is what this instance knows of one capacity.
type share struct {
	capacity int
	// slots is the leased share.
	slots int
	// settled means that the fleet knows of no demand here, and of no slots held beyond the share.
	settled bool
	// known is from the last answer that described the whole fleet.
	known redisstore.Share
}

func (s share) need(load admission.Load) redisstore.Need {
	return redisstore.Need{
		// A target's name has no space.
		Name:     load.Target + " " + load.Model,
		Capacity: load.Capacity,
		Holding:  max(s.slots, load.InFlight),
		Wanted:   load.Wanted,
	}
}

func (s share) renewed(load admission.Load, given redisstore.Share, wholeFleet bool) share {
	s.settled = load.Wanted == 0 && given.Slots >= s.slots
	s.capacity, s.slots = load.Capacity, given.Slots
	if wholeFleet {
		s.known = given
	}
	return s
}

// alone is the limit after a time out of touch with the fleet. The last share
// would turn requests away from an idle target once load moved here, and the
// whole capacity would flood a busy one at once. So the instance takes what the
// others were not asking for, and never less than its last share or an even one.
func (s share) alone(silence time.Duration) int {
	faded := min(max(silence-trustTime, 0).Seconds()/fadeTime.Seconds(), 1)
	theirs := int(float64(min(s.known.OthersWant, s.capacity)) * (1 - faded))
	even := (s.capacity + s.known.Others) / (s.known.Others + 1)
	return max(s.capacity-theirs, s.known.Slots, even)
}

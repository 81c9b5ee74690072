package fleet

import (
	"strings"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/redisstore"
)

// Under a pattern, clients choose the models' names. These bound what they can make an instance send.
const (
	mostUnsent  = 256
	longestName = 1024
)

// outbox holds the cooldowns that the fleet has yet to hear of. The zero value is ready.
type outbox struct {
	mu     sync.Mutex
	unsent map[string]admission.Cooldown
}

func (o *outbox) add(c admission.Cooldown) {
	name := cooldownName(c)
	o.mu.Lock()
	defer o.mu.Unlock()
	before, known := o.unsent[name]
	if len(name) > longestName || !c.Until.After(before.Until) || !known && len(o.unsent) >= mostUnsent {
		return
	}
	if o.unsent == nil {
		o.unsent = make(map[string]admission.Cooldown)
	}
	o.unsent[name] = c
}

// pending lists the cooldowns that are still running, and forgets the rest.
func (o *outbox) pending(now time.Time) (running []admission.Cooldown) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for name, c := range o.unsent {
		if c.Until.After(now) {
			running = append(running, c)
		} else {
			delete(o.unsent, name)
		}
	}
	return running
}

// sent forgets cooldowns, except those that have been lengthened meanwhile.
func (o *outbox) sent(cooldowns []admission.Cooldown) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, c := range cooldowns {
		if name := cooldownName(c); o.unsent[name].Until.Equal(c.Until) {
			delete(o.unsent, name)
		}
	}
}

// cooldownName puts the model last, since only it may hold a line break.
func cooldownName(c admission.Cooldown) string { return c.Target + "\n" + c.Pattern + "\n" + c.Model }

func encodeCooldown(c admission.Cooldown, now time.Time) redisstore.Cooldown {
	return redisstore.Cooldown{Name: cooldownName(c), LeftMillis: c.Until.Sub(now).Milliseconds()}
}

func decodeCooldown(shared redisstore.Cooldown, now time.Time) admission.Cooldown {
	target, rest, _ := strings.Cut(shared.Name, "\n")
	pattern, model, _ := strings.Cut(rest, "\n")
	until := now.Add(time.Duration(shared.LeftMillis) * time.Millisecond)
	return admission.Cooldown{Target: target, Pattern: pattern, Model: model, Until: until}
}

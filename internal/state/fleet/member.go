// Package fleet shares configured capacity and cooldowns between instances.
//
// No request waits on it. A loop in the background reports this instance's
// demand to Redis, and gives the router the share that comes back.
package fleet

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store/redisstore"
)

const (
	// tick is how often the instance looks at its load, and reports it unless idle.
	tick     = 100 * time.Millisecond
	idleTick = 4 * tick
	// patience is how long an exchange may take before the instance goes on alone.
	patience = 500 * time.Millisecond
	// rejoinTime is how long the others may take to report to a server that has
	// forgotten them. Until then its answers describe only part of the fleet.
	rejoinTime = 1500 * time.Millisecond
)

// exchanger is the part of [redisstore.Store] that a Member uses.
type exchanger interface {
	Exchange(context.Context, redisstore.Report) (redisstore.Answer, error)
	Leave(ctx context.Context, instance string) error
}

// Member is this instance's place in the fleet. It is safe for concurrent use.
type Member struct {
	store     exchanger
	current   func() (*admission.Router, bool)
	log       *zap.Logger
	outbox    outbox
	instances atomic.Int64
	stop      context.CancelFunc
	stopped   chan struct{}

	// The rest belongs to the loop.
	router *admission.Router
	name   string
	sent   int64
	seen   string
	shares map[capacity]share
	// tried is when the last exchange began, and heard when the last one with a full answer did.
	tried, heard time.Time
	rejoining    time.Time // until when
	alone        bool
}

// Join starts a Member. current gives the accepted configuration's router, or
// false while there is none.
func Join(s *redisstore.Store, current func() (*admission.Router, bool), log *zap.Logger) *Member {
	return join(s, current, log)
}

func join(s exchanger, current func() (*admission.Router, bool), log *zap.Logger) *Member {
	ctx, stop := context.WithCancel(context.Background())
	m := &Member{store: s, current: current, log: log, stop: stop, stopped: make(chan struct{}), name: rand.Text()}
	go m.run(ctx)
	return m
}

// Cooldown tells the other instances of a cooldown that began here. It never waits.
func (m *Member) Cooldown(c admission.Cooldown) { m.outbox.add(c) }

// Instances is the size of the fleet as last seen, or 0 if it never was.
func (m *Member) Instances() int { return int(m.instances.Load()) }

// Leave gives the shares back and stops. The router may then use whole capacities.
func (m *Member) Leave() {
	m.stop()
	<-m.stopped
}

func (m *Member) run(ctx context.Context) {
	defer close(m.stopped)
	defer m.withdraw()
	ticker := time.NewTicker(tick)
	defer ticker.Stop()
	for {
		if router, ok := m.current(); ok {
			m.router = router
			m.step(ctx, time.Now())
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

func (m *Member) step(ctx context.Context, now time.Time) {
	loads, cooldowns := m.router.Loads(now), m.outbox.pending(now)
	// Half a tick allows for a ticker that fires a little early or late.
	if len(cooldowns) == 0 && m.idle(loads) && now.Sub(m.tried) < idleTick-tick/2 {
		return
	}
	m.tried = now
	limited, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answer, err := m.store.Exchange(limited, m.report(loads, cooldowns, now))
	if ctx.Err() != nil {
		return
	}
	m.noteContact(err)
	if err == nil {
		m.outbox.sent(cooldowns)
		m.accept(answer, loads, now)
	}
	m.limit(time.Now())
}

// idle reports whether the fleet already knows all that there is to say.
func (m *Member) idle(loads []admission.Load) bool {
	for _, load := range loads {
		if load.Wanted > 0 || !m.shares[capacityOf(load)].settled {
			return false
		}
	}
	return !m.alone
}

func (m *Member) report(loads []admission.Load, cooldowns []admission.Cooldown, now time.Time) redisstore.Report {
	m.sent++
	report := redisstore.Report{Instance: m.name, Sequence: m.sent, Seen: m.seen}
	for _, load := range loads {
		report.Needs = append(report.Needs, m.shares[capacityOf(load)].need(load))
	}
	for _, c := range cooldowns {
		report.Cooldowns = append(report.Cooldowns, encodeCooldown(c, now))
	}
	return report
}

// accept takes in the answer to a report made at the given time.
func (m *Member) accept(answer redisstore.Answer, loads []admission.Load, asked time.Time) {
	if answer.Joined && m.Instances() > 1 {
		m.rejoining = asked.Add(rejoinTime)
	}
	whole := !asked.Before(m.rejoining)
	if whole {
		m.heard = asked
		m.instances.Store(int64(answer.Instances))
	}
	shares := make(map[capacity]share, len(loads))
	for i, load := range loads {
		shares[capacityOf(load)] = m.shares[capacityOf(load)].renewed(load, answer.Shares[i], whole)
	}
	m.shares, m.seen = shares, answer.Seen
	for _, shared := range answer.Cooldowns {
		m.router.ReportCooldown(decodeCooldown(shared, asked), time.Now())
	}
}

// limit tells the router what it may use. That outlasts any gap between steps.
func (m *Member) limit(now time.Time) {
	for c, s := range m.shares {
		slots := s.slots
		if m.alone || m.tried.Before(m.rejoining) {
			slots = s.alone(now.Sub(m.heard))
		}
		m.router.Share(c.target, c.model, slots, now.Add(2*redisstore.ShareLease), now)
	}
}

func (m *Member) noteContact(err error) {
	switch {
	case err != nil && !m.alone:
		m.log.Warn("out of touch with the fleet; going on with local knowledge", zap.Error(err))
	case err == nil && m.alone:
		m.log.Info("back in touch with the fleet")
	}
	m.alone = err != nil
}

func (m *Member) withdraw() {
	if m.sent == 0 {
		return
	}
	now := time.Now()
	for c := range m.shares {
		m.router.Share(c.target, c.model, 0, now, now)
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if err := m.store.Leave(ctx, m.name); err != nil {
		m.log.Debug("could not leave the fleet; this instance's shares will lapse", zap.Error(err))
	}
}

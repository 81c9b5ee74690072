// Package replica chooses among the servers behind one target, which admission judges as a whole.
// It keeps a conversation on one server, sets a failing one aside, and moves calls to siblings.
// It has no I/O and no clock. All of it is safe for concurrent use.
package replica

import (
	"container/list"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/hedge"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/latency"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/liveness"
	"github.com/caddyllmfailover/caddy-llm-failover/admission/internal/stats"
)

// Most is the largest number of replicas in one set.
const Most = 256

// Rules are one configuration's settings for a target's replicas.
type Rules struct {
	// Enter is the number of failures in a row that set a replica aside.
	Enter int
	// Dwell is the least time aside. Ramp is the time over which a new or returning replica takes up its share.
	Dwell, Ramp time.Duration
	// ColdStart is how long an idle model may take to load.
	ColdStart time.Duration
	// ProbeInterval is 0 if no probe may be sent. ProbeOnlySuspect spares a replica that is merely idle.
	ProbeInterval    time.Duration
	ProbeOnlySuspect bool
}

// Ledger is what is known of one target's replicas. It outlives a reload, and its zero value is ready.
type Ledger struct {
	mu sync.Mutex
	// servers holds those that a set lists, or that still have calls.
	servers map[string]*server
	homes   homes
	// normal is the time to the first token, by model.
	normal   map[string]*latency.Line
	budget   hedge.Budget
	arrivals stats.Meter
	// sample is the latest kind of call that was answered, which a probe repeats.
	sample  Sample
	changes []Change
	// lists holds the latest addresses from each source that a set uses.
	lists map[string]*sourceList
}

type sourceList struct {
	addresses []string
	users     int
}

// server is one replica.
type server struct {
	address string
	hash    uint64
	// listed counts the sets that have it.
	listed int
	// calls holds those in flight, oldest first. Probes are not among them.
	calls list.List
	gauge gauge
	// rampedAt is when it began to take traffic. It is zero for one that has been there from the start.
	rampedAt time.Time

	health
	detector liveness.Detector
	probing  bool
	probedAt time.Time
	// loaded is the model of its latest answer.
	loaded   string
	loadedAt time.Time
}

// Set is the replicas that one configuration uses.
type Set struct {
	ledger  *Ledger
	rules   Rules
	source  string
	members []*server
	closed  bool
}

// Bind makes a set, which the caller closes. source names where its addresses come from:
// it starts with those that an open set last had from there.
func (l *Ledger) Bind(rules Rules, source string, now time.Time) *Set {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.servers == nil {
		l.servers, l.normal, l.lists = make(map[string]*server), make(map[string]*latency.Line), make(map[string]*sourceList)
	}
	if l.lists[source] == nil {
		l.lists[source] = new(sourceList)
	}
	l.lists[source].users++
	s := &Set{ledger: l, rules: rules, source: source}
	s.replace(l.lists[source].addresses, now)
	return s
}

// Close lets the ledger forget the replicas. Requests that outlive the set may still use them.
func (s *Set) Close() {
	defer s.lock().Unlock()
	if s.closed {
		return
	}
	s.closed = true
	for _, r := range s.members {
		r.listed--
	}
	known := s.ledger.lists[s.source]
	known.users--
	if known.users == 0 {
		delete(s.ledger.lists, s.source)
	}
}

func (s *Set) lock() *sync.Mutex {
	s.ledger.mu.Lock()
	return &s.ledger.mu
}

// Update takes the present addresses, in any order. An empty list keeps the last one.
// Of more than Most, it keeps the first in sorted order, and returns the number left out.
func (s *Set) Update(addresses []string, now time.Time) (leftOut int) {
	addresses = slices.Compact(slices.Sorted(slices.Values(addresses)))
	leftOut = max(0, len(addresses)-Most)
	addresses = addresses[:len(addresses)-leftOut]
	defer s.lock().Unlock()
	if len(addresses) > 0 && !s.closed {
		s.ledger.lists[s.source].addresses = addresses
		s.replace(addresses, now)
	}
	return leftOut
}

func (s *Set) replace(addresses []string, now time.Time) {
	l := s.ledger
	// A ramp shields a newcomer at its siblings' cost, so it needs some.
	joins := slices.ContainsFunc(addresses, func(address string) bool { return l.servers[address] != nil })
	members := make([]*server, len(addresses))
	for i, address := range addresses {
		r := l.servers[address]
		if r == nil {
			r = &server{address: address, hash: xxhash.Sum64String(address)}
			l.servers[address] = r
			if joins {
				r.rampedAt = now
			}
		}
		r.listed++
		members[i] = r
	}
	for _, r := range s.members {
		r.listed--
	}
	s.members = members
	l.forgetUnused()
}

func (l *Ledger) forgetUnused() {
	maps.DeleteFunc(l.servers, func(_ string, r *server) bool { return r.listed == 0 && r.calls.Len() == 0 })
}

// Len counts the replicas.
func (s *Set) Len() int {
	defer s.lock().Unlock()
	return len(s.members)
}

// Usable lists the addresses of the replicas that new calls may go to, in order.
func (s *Set) Usable(now time.Time) (addresses []string) {
	defer s.lock().Unlock()
	for _, r := range s.bestOffer(nil, func(*server) bool { return false }, hung, now).servers {
		addresses = append(addresses, r.address)
	}
	return addresses
}

// State is a replica's standing.
type State string

// The states.
const (
	Serving State = "serving"
	// Ramping is a new or returning replica, which has less than its share.
	Ramping State = "ramping"
	// Suspect is one that is unusually silent. It gets no new calls while a sibling can take them.
	Suspect State = "suspect"
	Aside   State = "aside"
)

// States lists them all.
var States = []State{Serving, Ramping, Suspect, Aside}

// Status describes one replica.
type Status struct {
	Address string
	State   State
	// Reason says why it is aside.
	Reason string
	// InFlight counts this instance's calls, and Waiting all those in the replica's own queue.
	InFlight, Waiting int
}

// Status lists the replicas in order of address.
func (s *Set) Status(now time.Time) []Status {
	defer s.lock().Unlock()
	all := make([]Status, len(s.members))
	for i, r := range s.members {
		all[i] = Status{Address: r.address, State: s.state(r, now), Reason: r.asideFor, InFlight: r.calls.Len(), Waiting: r.gauge.current(now).waiting}
	}
	return all
}

func (s *Set) state(r *server, now time.Time) State {
	switch {
	case r.aside():
		return Aside
	case s.suspect(r, now):
		return Suspect
	case s.weight(r, now) < 1:
		return Ramping
	}
	return Serving
}

package storetest

import (
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

func pins(s *suite) {
	long := strings.Repeat("k", 40_000)
	holds := func(want ...store.Pin) {
		s.Helper()
		got, err := s.store.Pins(s.ctx, []string{"b", "unknown", "a", long}, s.now)
		s.ok(err)
		s.equal("the number of pins", len(got), len(want))
		for i := range got {
			got[i].Expires, want[i].Expires = got[i].Expires.UTC(), want[i].Expires.UTC()
			s.equal("the pin", got[i], want[i])
		}
	}
	put := func(pins ...store.Pin) {
		s.Helper()
		s.ok(s.store.PutPins(s.ctx, pins, s.now))
	}
	pin := func(key, owner, target string, hours time.Duration) store.Pin {
		return store.Pin{Key: key, Owner: owner, Target: target, Expires: s.now.Add(hours * time.Hour)}
	}
	put()
	holds()
	a, b, c := pin("a", "\xff\x00:hash", "east", 1), pin("b", "", "west", 2), pin(long, "acme", "east", 1)
	put(a, b, c, pin("a", "\xfe\x00:hash", "west", 9))
	put(pin("b", "intruder", "east", 9))
	s.reopen()
	holds(b, a, c)

	a = pin("a", a.Owner, "north", 3)
	put(a)
	s.now = c.Expires
	holds(b, a)
	s.now = b.Expires
	b = pin("b", "newcomer", "east", 1)
	put(b)
	holds(b, a)
	s.now = a.Expires
	holds()
}

func drains(s *suite) {
	holds := func(want string) {
		s.Helper()
		got, err := s.peer().Drains(s.ctx)
		s.ok(err)
		s.equal("the drains", strings.Join(got, " "), want)
	}
	s.ok(s.store.SetDrain(s.ctx, "never", false))
	holds("")
	for _, target := range []string{"west", "east", "north", "west"} {
		s.ok(s.store.SetDrain(s.ctx, target, true))
	}
	holds("east north west")
	s.ok(s.store.SetDrain(s.ctx, "north", false))
	s.reopen()
	holds("east west")
}

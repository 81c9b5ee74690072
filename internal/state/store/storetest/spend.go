package storetest

import (
	"bytes"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

func (s *suite) post(to store.Store, batch store.Batch, want ...int64) store.Balance {
	s.Helper()
	for i := range batch.Entries {
		batch.Entries[i].Expires = s.now.Add(time.Hour)
	}
	balance, err := to.Post(s.ctx, batch, s.now)
	s.ok(err)
	if !slices.Equal(balance.Sums, want) {
		s.Fatalf("the sums are %v, want %v", balance.Sums, want)
	}
	return balance
}

func tallies(s *suite) {
	const large = 1<<60 + 1 // no float holds it
	s.post(s.store, store.Batch{Instance: "a", Sequence: 1, Entries: []store.Entry{{Key: "x"}}}, 0)
	first := store.Batch{Instance: "a", Sequence: 2, Seat: []byte("of a"), Entries: []store.Entry{{Key: "x", Add: 5}, {Key: "y", Add: large}}}
	s.post(s.store, first, 5, large)
	s.post(s.store, first, 5, large)
	s.reopen()
	s.post(s.store, first, 5, large)

	other := store.Batch{Instance: "b", Sequence: 1, Entries: []store.Entry{{Key: "x", Floor: 3, Add: 2}, {Key: "y", Add: 1}, {Key: "lost", Floor: 40, Add: 2}}}
	seats := s.post(s.peer(), other, 7, large+1, 42).Seats
	if s.store.Shared() && (len(seats) != 1 || string(seats["a"]) != "of a") {
		s.Fatalf("b sees the seats %q", seats)
	}
	if seats := s.post(s.store, store.Batch{Instance: "b", Sequence: 2, Unseat: []string{"a"}}).Seats; len(seats) != 0 {
		s.Fatalf("the seats %q are left", seats)
	}
}

func reports(s *suite) {
	for _, report := range []string{"2 draft", "1 oldest", "3 newest", "2 final"} {
		s.ok(s.store.PutReport(s.ctx, report[:1], []byte(report), 2))
	}
	s.reopen()
	kept, err := s.store.Reports(s.ctx)
	s.ok(err)
	if got := string(bytes.Join(kept, []byte(", "))); got != "2 final, 3 newest" {
		s.Fatalf("the reports are %q", got)
	}
}

// Package store says what the proxy keeps beyond the life of a process: jobs, pins,
// drains, spend and reports. Package storetest checks an implementation against it.
//
// A store is given the time by every call that needs it, and keeps times to the
// millisecond. It does not look inside queue names, payloads or responses.
//
// Damage to a record costs only that record's job or pin. Any call that meets
// it repairs the store, logs that, and goes on.
package store

import (
	"context"
	"errors"
	"time"
)

// A store records its format as a digit, which covers its layout and the bytes
// that package jobs puts in it. Formats are numbered 1, 2, 4, 7 and 8: these
// digits differ by two bits or more, so a flipped bit is not taken for a later one.

// Any error but the first four means that the store is unavailable, and that
// a write may or may not have been made.
var (
	ErrNotFound = errors.New("no such job")
	ErrFull     = errors.New("the job store is full")
	// ErrLeaseLost means that the job has ended, or is no longer this worker's.
	ErrLeaseLost = errors.New("the job's lease is lost")
	ErrDamaged   = errors.New("the job is damaged")
	// ErrNewerFormat is wrapped by every call on a store of a later format.
	ErrNewerFormat = errors.New("the store was written by a newer release")
)

// Store is safe for concurrent use. Each write is atomic, and durable before
// it returns. Every call returns soon after its context ends.
type Store interface {
	Jobs
	Pins
	Drains
	Tallies
	Reports
	// Shared reports whether other processes use the store at the same time,
	// so that their changes are only seen by asking.
	Shared() bool
	Close() error
}

// Pin ties state that lives at a provider to the target that issued it.
type Pin struct {
	Key, Owner, Target string
	Expires            time.Time
}

// Pins is the part of a Store that holds pins. It frees expired ones by itself.
type Pins interface {
	// PutPins stores the pins in order. One whose key has an unexpired pin of
	// another owner is skipped; the same owner's is replaced.
	PutPins(ctx context.Context, pins []Pin, now time.Time) error
	// Pins returns the pins that exist, are not damaged, and expire after now, in the keys' order.
	Pins(ctx context.Context, keys []string, now time.Time) ([]Pin, error)
}

// Drains is the part of a Store that holds the names of drained targets.
type Drains interface {
	// SetDrain sets or clears a drain. Repeating either changes nothing.
	SetDrain(ctx context.Context, target string, drained bool) error
	// Drains returns the drained targets, sorted.
	Drains(ctx context.Context) ([]string, error)
}

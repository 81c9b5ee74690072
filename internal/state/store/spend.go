package store

import (
	"context"
	"time"
)

// Tallies is the part of a Store that holds what has been spent: sums that only grow, until they expire.
type Tallies interface {
	// Post adds an instance's batch, and returns the sums and seats as they then stand.
	// A sum that is damaged or lost starts again from its entry's Floor.
	Post(ctx context.Context, batch Batch, now time.Time) (Balance, error)
}

// Batch is what one instance has spent since its last.
type Batch struct {
	Instance string
	// Sequence rises with each batch of an instance. One that is posted again adds nothing.
	Sequence int64
	Entries  []Entry
	// Seat replaces what the instance tells the others, and Unseat removes the seats of
	// instances that are gone. A store that is not Shared ignores both.
	Seat   []byte
	Unseat []string
}

// Entry adds to one sum, or only reads it.
type Entry struct {
	Key string
	// Floor is the least that the sum is known to have been before.
	Floor, Add int64
	Expires    time.Time
}

// Balance answers a Batch.
type Balance struct {
	// Sums are in the order of the entries.
	Sums []int64
	// Seats holds those of the other instances.
	Seats map[string][]byte
}

// SequenceKeep is how long an instance's last sequence is remembered.
const SequenceKeep = 32 * 24 * time.Hour

// Reports is the part of a Store that holds the reports of incidents.
type Reports interface {
	// PutReport adds or replaces a report, and keeps only the most whose ids sort last.
	PutReport(ctx context.Context, id string, report []byte, most int) error
	// Reports returns those that are not damaged, in the order of their ids.
	Reports(ctx context.Context) ([][]byte, error)
}

// Package memory bounds what all requests together may keep in memory.
package memory

import (
	"container/list"
	"errors"
	"sync"
	"sync/atomic"
)

// ErrFull means that the limit leaves no room.
var ErrFull = errors.New("the memory limit is reached")

// Budget counts the bytes in use. Each call names the limit, so that the count
// outlives a reload. The zero value is ready, and safe for concurrent use.
type Budget struct {
	used atomic.Int64
	// overdrawn says that an account has passed the limit in Await.
	overdrawn atomic.Bool
	collector collector

	mu sync.Mutex
	// uploads lists the large bodies that are still arriving, oldest first.
	uploads list.List
}

// Used is the number of bytes taken and not yet given back.
func (b *Budget) Used() int64 { return b.used.Load() }

// Take sets bytes aside if they fit the limit. Bodies that are still arriving
// yield their room, oldest first, so that slow senders cannot keep it.
func (b *Budget) Take(bytes, limit int64) bool { return b.take(bytes, limit, nil) }

// Give returns bytes that were taken.
func (b *Budget) Give(bytes int64) { b.used.Add(-bytes) }

// take evicts only the uploads that are older than the asker, if that is one.
func (b *Budget) take(bytes, limit int64, asker *upload) bool {
	excess := b.used.Add(bytes) - limit
	if excess > 0 && !b.evict(excess, asker) {
		b.Give(bytes)
		return false
	}
	b.collector.before(bytes, limit)
	return true
}

// evict frees at least so many bytes, or none.
func (b *Budget) evict(bytes int64, asker *upload) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if asker != nil && asker.entry == nil {
		return false
	}
	var victims []*upload
	for entry := b.uploads.Front(); entry != nil && entry.Value != asker && bytes > 0; entry = entry.Next() {
		victim := entry.Value.(*upload)
		victims = append(victims, victim)
		bytes -= victim.size()
	}
	if bytes > 0 {
		return false
	}
	for _, victim := range victims {
		b.uploads.Remove(victim.entry)
		victim.entry = nil
		victim.surrender().Release()
	}
	return true
}

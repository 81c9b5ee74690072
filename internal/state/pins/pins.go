// Package pins remembers which target issued a piece of provider-bound state, and whose it is.
// It is a bounded cache in front of the store, and writes behind.
package pins

import (
	"context"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

const (
	// generation is half the cache.
	generation = 25_000
	// maxUnwritten bounds the pins that wait for a store that is down.
	maxUnwritten = 100_000
	// maxText bounds one pin, whose key a provider chooses.
	maxText  = 2048
	maxBatch = 500

	// batchGap follows each write, so that a busy proxy makes few of them.
	batchGap     = 10 * time.Millisecond
	retryEvery   = time.Second
	readTimeout  = 2 * time.Second
	writeTimeout = 5 * time.Second
	closeGrace   = 3 * time.Second
)

// Book is safe for concurrent use.
type Book struct {
	store store.Pins
	log   *zap.Logger

	wake       chan struct{}
	closing    context.Context
	startClose context.CancelFunc
	writes     context.Context // ends closeGrace after Close
	endWrites  context.CancelFunc
	done       chan struct{}

	mu sync.Mutex
	// recent and older hold what the store said. When recent is full it becomes older.
	recent, older map[string]store.Pin
	unwritten     map[string]store.Pin
	order         []string // the keys of unwritten, oldest first
	dropped       int
}

// New returns a Book that uses the store only when it is called. The caller
// closes the store, after the Book.
func New(s store.Store, log *zap.Logger) *Book {
	b := &Book{
		store: s, log: log, wake: make(chan struct{}, 1), done: make(chan struct{}),
		recent: make(map[string]store.Pin), unwritten: make(map[string]store.Pin),
	}
	b.closing, b.startClose = context.WithCancel(context.Background())
	b.writes, b.endWrites = context.WithCancel(context.Background())
	go b.writeBehind()
	return b
}

// Close writes what is left, giving a store that is down a few seconds at most.
func (b *Book) Close() {
	b.startClose()
	defer time.AfterFunc(closeGrace, b.endWrites).Stop()
	<-b.done
	b.endWrites()
}

// Put never waits. Get gives the pin at once, and the store has it soon after.
// It is ignored if the key is another owner's; when only the store knows that,
// the other's pin takes over once the store has answered.
func (b *Book) Put(pin store.Pin) {
	now := time.Now()
	b.mu.Lock()
	defer b.mu.Unlock()
	if old, ok := b.known(pin.Key, now); ok && old.Owner != pin.Owner {
		return
	}
	pin.Key = strings.Clone(pin.Key)
	_, waiting := b.unwritten[pin.Key]
	switch {
	case len(pin.Key)+len(pin.Owner) > maxText:
		b.dropped++
	case !waiting && len(b.unwritten) >= maxUnwritten:
		b.dropped++
		b.remember(pin)
	default:
		b.unwritten[pin.Key] = pin
		if !waiting {
			b.order = append(b.order, pin.Key)
		}
	}
	select {
	case b.wake <- struct{}{}:
	default:
	}
}

// Get returns the pins that exist and have not expired, in the keys' order. It
// asks the store only for those it does not hold; if that fails, it returns the
// others with the error.
func (b *Book) Get(ctx context.Context, keys []string) ([]store.Pin, error) {
	now := time.Now()
	found := make(map[string]store.Pin, len(keys))
	var missing []string
	b.mu.Lock()
	for _, key := range keys {
		if pin, ok := b.known(key, now); ok {
			found[key] = pin
		} else if len(key) <= maxText {
			missing = append(missing, key)
		}
	}
	b.mu.Unlock()

	var err error
	if len(missing) > 0 {
		ctx, cancel := context.WithTimeout(ctx, readTimeout)
		defer cancel()
		var stored []store.Pin
		stored, err = b.store.Pins(ctx, missing, now)
		b.mu.Lock()
		for _, pin := range stored {
			found[pin.Key] = pin
			// A pin that was put meanwhile is newer.
			if _, ok := b.known(pin.Key, now); !ok {
				b.remember(pin)
			}
		}
		b.mu.Unlock()
	}
	var pins []store.Pin
	for _, key := range keys {
		if pin, ok := found[key]; ok {
			pins = append(pins, pin)
		}
	}
	return pins, err
}

// known returns an unexpired pin from memory. It needs b.mu.
func (b *Book) known(key string, now time.Time) (store.Pin, bool) {
	pin, ok := b.unwritten[key]
	if !ok {
		pin, ok = b.recent[key]
	}
	if !ok {
		if pin, ok = b.older[key]; ok {
			b.remember(pin)
		}
	}
	return pin, ok && pin.Expires.After(now)
}

// remember needs b.mu. It copies the key, which may be part of a large body.
func (b *Book) remember(pin store.Pin) {
	if len(b.recent) >= generation {
		b.recent, b.older = make(map[string]store.Pin), b.recent
	}
	pin.Key = strings.Clone(pin.Key)
	b.recent[pin.Key] = pin
}

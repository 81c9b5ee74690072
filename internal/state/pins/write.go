package pins

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

func (b *Book) writeBehind() {
	defer close(b.done)
	failing := false
	for {
		closing := b.closing.Err() != nil
		left, err := b.flush()
		pause := batchGap
		switch {
		case closing && err != nil:
			b.log.Warn("pins could not be stored, and are lost", zap.Int("pins", left), zap.Error(err))
			return
		case closing && left == 0:
			return
		case err != nil:
			pause = retryEvery
			if !failing {
				b.log.Error("pins cannot be stored; they wait in memory", zap.Error(err))
			}
		case failing:
			b.log.Info("pins are being stored again")
		}
		failing = err != nil

		if left < maxBatch || failing {
			select {
			case <-time.After(pause):
			case <-b.closing.Done():
			}
		}
		if left == 0 {
			select {
			case <-b.wake:
			case <-b.closing.Done():
			}
		}
	}
}

// flush writes one batch, and returns how many pins still wait.
func (b *Book) flush() (left int, err error) {
	b.mu.Lock()
	n := min(len(b.order), maxBatch)
	keys, batch := b.order[:n:n], make([]store.Pin, n)
	for i, key := range keys {
		batch[i] = b.unwritten[key]
	}
	b.mu.Unlock()

	var stored []store.Pin
	if n > 0 {
		stored, err = b.write(batch, keys)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if err != nil {
		return len(b.order), err
	}
	b.order = b.order[n:]
	for _, pin := range batch {
		if b.unwritten[pin.Key] == pin {
			delete(b.unwritten, pin.Key)
		} else { // put again meanwhile
			b.order = append(b.order, pin.Key)
		}
	}
	for _, pin := range stored {
		b.remember(pin)
	}
	if b.dropped > 0 {
		b.log.Warn("pins were not stored: they were too long, or too many were waiting", zap.Int("pins", b.dropped))
		b.dropped = 0
	}
	return len(b.order), nil
}

// write returns what the store then holds, which is another owner's pin where it refused ours.
func (b *Book) write(batch []store.Pin, keys []string) ([]store.Pin, error) {
	ctx, cancel := context.WithTimeout(b.writes, writeTimeout)
	defer cancel()
	if err := b.store.PutPins(ctx, batch, time.Now()); err != nil {
		return nil, err
	}
	return b.store.Pins(ctx, keys, time.Now())
}

package boltstore

import (
	"context"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// PutPins implements [store.Pins]. It frees more expired pins than it adds.
func (s *Store) PutPins(ctx context.Context, pins []store.Pin, at time.Time) error {
	now := at.UnixMilli()
	_, err := update(ctx, s, len(pins) > 0, func(t *txn) (struct{}, error) {
		for _, key := range t.due(pinTimerBucket, now, len(pins)+100) {
			t.deletePin(key)
		}
		for _, pin := range pins {
			key, expires := hash(pin.Key), pin.Expires.UnixMilli()
			var old pinRecord
			if expires <= now || t.load(pinBucket, key, &old) && old.Expires > now && string(old.Owner) != pin.Owner {
				continue
			}
			t.deletePin(key)
			t.save(pinBucket, key, pinRecord{Owner: []byte(pin.Owner), Target: pin.Target, Expires: expires})
			t.put(pinTimerBucket, append(number(expires), key...), key)
		}
		return struct{}{}, nil
	})
	return err
}

func (t *txn) deletePin(key []byte) {
	var pin pinRecord
	if t.load(pinBucket, key, &pin) {
		t.delete(pinBucket, key)
		t.delete(pinTimerBucket, append(number(pin.Expires), key...))
	}
}

// Pins implements [store.Pins].
func (s *Store) Pins(ctx context.Context, keys []string, now time.Time) ([]store.Pin, error) {
	return view(ctx, s, func(t *txn) (pins []store.Pin, _ error) {
		for _, key := range keys {
			var pin pinRecord
			if t.load(pinBucket, hash(key), &pin) && pin.Expires > now.UnixMilli() {
				pins = append(pins, store.Pin{Key: key, Owner: string(pin.Owner), Target: pin.Target, Expires: timeOf(pin.Expires)})
			}
		}
		return pins, nil
	})
}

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
		for _, timer := range t.due(pinTimerBucket, now, len(pins)+100) {
			t.delete(pinTimerBucket, timer.key)
			if pin, _ := t.pin(timer.value); pin.Expires <= now {
				t.delete(pinBucket, timer.value)
			}
		}
		for _, pin := range pins {
			key, expires := hash(pin.Key), pin.Expires.UnixMilli()
			old, exists := t.pin(key)
			if expires <= now || old.Expires > now && string(old.Owner) != pin.Owner {
				continue
			}
			if exists {
				t.delete(pinTimerBucket, append(number(old.Expires), key...))
			}
			t.put(pinBucket, key, encode(pinRecord{Owner: []byte(pin.Owner), Target: pin.Target, Expires: expires}))
			t.put(pinTimerBucket, append(number(expires), key...), key)
		}
		return struct{}{}, nil
	})
	return err
}

// pin takes a damaged pin for none.
func (t *txn) pin(key []byte) (pinRecord, bool) {
	value := t.get(pinBucket, key)
	if value == nil {
		return pinRecord{}, false
	}
	pin, ok := decode[pinRecord](value)
	if !ok {
		t.store.pinWarnings.Do(func() { t.store.Log.Error("a stored pin is damaged, and counts as expired") })
		return pinRecord{}, false
	}
	return pin, true
}

// Pins implements [store.Pins].
func (s *Store) Pins(ctx context.Context, keys []string, now time.Time) ([]store.Pin, error) {
	return view(ctx, s, func(t *txn) (pins []store.Pin, _ error) {
		for _, key := range keys {
			if pin, _ := t.pin(hash(key)); pin.Expires > now.UnixMilli() {
				pins = append(pins, store.Pin{Key: key, Owner: string(pin.Owner), Target: pin.Target, Expires: timeOf(pin.Expires)})
			}
		}
		return pins, nil
	})
}

package redisstore

import (
	"context"
	_ "embed"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

//go:embed pins.lua
var pinsSource string

var (
	putPinsScript = newScript(adds, pinsSource, "put_pins(ARGV)")
	pinsScript    = newScript(reads, pinsSource, "pins(ARGV)")
)

// PutPins implements [store.Pins].
func (s *Store) PutPins(ctx context.Context, pins []store.Pin, now time.Time) error {
	args := []any{millis(now)}
	for _, pin := range pins {
		args = append(args, pin.Key, pin.Owner, pin.Target, millis(pin.Expires))
	}
	_, err := s.run(ctx, putPinsScript, args...)
	return err
}

// Pins implements [store.Pins].
func (s *Store) Pins(ctx context.Context, keys []string, now time.Time) ([]store.Pin, error) {
	args := []any{millis(now)}
	for _, key := range keys {
		args = append(args, key)
	}
	r, err := s.run(ctx, pinsScript, args...)
	if err != nil {
		return nil, err
	}
	var pins []store.Pin
	for r.more() {
		pins = append(pins, store.Pin{Key: r.text(), Owner: r.text(), Target: r.text(), Expires: r.time()})
	}
	return pins, nil
}

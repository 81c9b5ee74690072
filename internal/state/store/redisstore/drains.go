package redisstore

import (
	"context"
	"slices"
)

// The key "drains" is the set of drained targets' names.
var (
	drainScript   = newScript(manages, "record_format()", "{call('SADD', prefix .. 'drains', ARGV[1])}")
	undrainScript = newScript(manages, "", "{call('SREM', prefix .. 'drains', ARGV[1])}")
	drainsScript  = newScript(reads, "", "call('SMEMBERS', prefix .. 'drains')")
)

// SetDrain implements [store.Drains].
func (s *Store) SetDrain(ctx context.Context, target string, drained bool) error {
	script := undrainScript
	if drained {
		script = drainScript
	}
	_, err := s.run(ctx, script, target)
	return err
}

// Drains implements [store.Drains].
func (s *Store) Drains(ctx context.Context) ([]string, error) {
	r, err := s.run(ctx, drainsScript)
	if err != nil {
		return nil, err
	}
	var targets []string
	for r.more() {
		targets = append(targets, r.text())
	}
	slices.Sort(targets)
	return targets, nil
}

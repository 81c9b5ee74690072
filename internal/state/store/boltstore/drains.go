package boltstore

import "context"

// SetDrain implements [store.Drains].
func (s *Store) SetDrain(ctx context.Context, target string, drained bool) error {
	_, err := update(ctx, s, drained, func(t *txn) (struct{}, error) {
		switch was := t.get(drainBucket, []byte(target)) != nil; {
		case drained && !was:
			t.put(drainBucket, []byte(target), []byte("1"))
		case was && !drained:
			t.delete(drainBucket, []byte(target))
		}
		return struct{}{}, nil
	})
	return err
}

// Drains implements [store.Drains].
func (s *Store) Drains(ctx context.Context) ([]string, error) {
	return view(ctx, s, func(t *txn) (targets []string, _ error) {
		for target := range t.scan(drainBucket, nil) {
			targets = append(targets, string(target))
		}
		return targets, nil
	})
}

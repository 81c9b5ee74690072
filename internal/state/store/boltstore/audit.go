package boltstore

import (
	"bytes"
	"hash/maphash"
	"maps"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// tally is what the counters should say.
type tally struct {
	usage
	queues map[string]queueRecord // by hash
}

func (c *tally) add(r record) {
	c.count(r, +1)
	if !r.Status.Ended() {
		key := string(hash(r.Queue))
		c.queues[key] = c.queues[key].counting(r, +1)
	}
}

var auditSeed = maphash.MakeSeed()

// fingerprint lets two sets of entries be compared by their sums, with neither in memory.
func (e entry) fingerprint() uint64 {
	return maphash.Comparable(auditSeed, [3]string{string(e.in), string(e.key), string(e.value)})
}

// audit reports whether every job's record is whole, and all else agrees with the records.
// It leaves the checksums of payloads and responses until they are read.
func (t *txn) audit() bool {
	for _, in := range buckets {
		if !t.searchable(in) {
			return false
		}
	}
	want, difference := tally{queues: make(map[string]queueRecord)}, uint64(0)
	for id, value := range t.scan(jobBucket, nil) {
		r, ok := decodeRecord(value)
		if !ok || r.ID != string(id) || !t.holds(r.payload()) || !t.holds(r.response()) {
			return false
		}
		want.add(r)
		for _, e := range r.allEntries() {
			difference += e.fingerprint()
		}
	}
	for e := range t.indexEntries {
		difference -= e.fingerprint()
	}
	queues := make(map[string]queueRecord)
	for key, value := range t.scan(queueBucket, nil) {
		queues[string(key)] = counter[queueRecord](t, value)
	}
	u := t.usage()
	want.Serial = max(want.Serial, u.Serial)
	return t.err == nil && difference == 0 && u == want.usage && maps.Equal(queues, want.queues)
}

// searchable is false if a damaged key misleads the search for any key.
func (t *txn) searchable(in bucket) bool {
	var previous []byte
	for key := range t.scan(in, nil) {
		if bytes.Compare(previous, key) >= 0 || t.get(in, key) == nil {
			return false
		}
		previous = key
		t.touch(store.RecordSize)
	}
	return true
}

func (t *txn) indexEntries(yield func(entry) bool) {
	for _, in := range indexes {
		for key, value := range t.scan(in, nil) {
			if !yield(entry{in, key, value}) {
				return
			}
		}
	}
}

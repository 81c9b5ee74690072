package boltstore

import (
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// chunkSize bounds one value. To write a value, bbolt copies its neighbours too.
const chunkSize = 256 << 10

// blob is a job's payload or response, as its record describes it.
type blob struct {
	exists bool
	in     bucket
	id     string
	serial int64
	size   int
	sum    store.Checksum
}

func (r record) payload() blob {
	return blob{!r.Status.Ended(), payloadBucket, r.ID, r.Serial, r.Payload, r.PayloadSum}
}

func (r record) response() blob {
	return blob{r.StatusCode != 0, responseBucket, r.ID, r.Serial, r.Response, r.ResponseSum}
}

func (b blob) chunkKey(index int) []byte { return append([]byte(b.id), number(int64(index))...) }

// keys lists where a blob is. In format 1, even a large one is a single value.
func (t *txn) keys(b blob) (keys [][]byte) {
	if !b.exists {
		return nil
	}
	if b.size <= chunkSize || t.get(b.in, b.chunkKey(0)) == nil {
		return [][]byte{number(b.serial)}
	}
	for index := 0; index*chunkSize < b.size; index++ {
		keys = append(keys, b.chunkKey(index))
	}
	return keys
}

func (t *txn) putBlob(b blob, data []byte) {
	if len(data) <= chunkSize {
		t.put(b.in, number(b.serial), data)
		return
	}
	t.put(metaBucket, []byte(versionKey), []byte{chunkedFormat})
	for index, chunk := range slices.Collect(slices.Chunk(data, chunkSize)) {
		t.put(b.in, b.chunkKey(index), chunk)
	}
}

func (t *txn) deleteBlob(b blob) {
	for _, key := range t.keys(b) {
		t.delete(b.in, key)
	}
}

// holds reports whether the file has as many bytes of a blob as it should.
func (t *txn) holds(b blob) bool {
	size := 0
	for _, key := range t.keys(b) {
		size += len(t.get(b.in, key))
		t.touch(readAhead)
	}
	return size == b.size
}

// readBlob returns a copy, or store.ErrDamaged.
func (t *txn) readBlob(b blob) ([]byte, error) {
	if !t.holds(b) {
		return nil, t.inconsistent()
	}
	data := make([]byte, 0, b.size)
	for _, key := range t.keys(b) {
		for chunk := range slices.Chunk(t.get(b.in, key), chunkSize) {
			data = append(data, chunk...)
			t.touch(len(chunk))
		}
	}
	if !b.sum.Admits(data) {
		return nil, store.ErrDamaged
	}
	return data, nil
}

const (
	// readAhead is about what the system maps of the file when one page is read.
	readAhead = 64 << 10
	// mostMapped is how much of the file is read before its pages are given back.
	mostMapped = 8 << 20
)

// touch keeps the pages that have been read from adding up in the process's resident memory.
func (t *txn) touch(bytes int) {
	if t.store.mapped.Add(int64(bytes)) > mostMapped {
		t.store.mapped.Store(0)
		unmapPages(t.tx)
	}
}

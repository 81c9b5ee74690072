package boltstore

import (
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// This file is the format. Times are Unix milliseconds, numbers in keys are
// 8 bytes big-endian, and a hash is SHA-256.

// A file has the first format until a blob is written to it in chunks.
const firstFormat, chunkedFormat = '1', '2'

type bucket string

const (
	metaBucket     bucket = "meta"       // versionKey → decimal; usageKey → usage
	jobBucket      bucket = "jobs"       // id → record
	payloadBucket  bucket = "payloads"   // serial → bytes; or id, index → chunk
	responseBucket bucket = "responses"  // the same
	keyBucket      bucket = "keys"       // hash of idempotency key → id
	queueBucket    bucket = "queues"     // hash of queue → queueRecord
	readyBucket    bucket = "ready"      // hash of queue, serial → created, id
	waitingBucket  bucket = "waiting"    // the same, for jobs in a backoff
	runningBucket  bucket = "running"    // serial → id
	timerBucket    bucket = "timers"     // time, serial → id; one for each job that is not running
	pinBucket      bucket = "pins"       // hash of key → pinRecord
	pinTimerBucket bucket = "pin_timers" // time, hash of key → hash of key
	drainBucket    bucket = "drains"     // target → "1"

	// A file gets these when it first needs them, and earlier releases pass them by.
	sumBucket    bucket = "sums"    // key → sumRecord
	reportBucket bucket = "reports" // id → reportRecord

	versionKey = "version"
	usageKey   = "usage"
)

var buckets = []bucket{
	metaBucket, jobBucket, payloadBucket, responseBucket, keyBucket, queueBucket, readyBucket,
	waitingBucket, runningBucket, timerBucket, pinBucket, pinTimerBucket, drainBucket,
}

// indexes are the buckets that hold records' entries.
var indexes = []bucket{keyBucket, readyBucket, waitingBucket, runningBucket, timerBucket}

type usage struct {
	Serial     int64 `json:"serial"` // the last one given
	Unfinished int   `json:"unfinished"`
	Bytes      int64 `json:"bytes"`
}

type record struct {
	ID          string       `json:"id"`
	Serial      int64        `json:"serial"`
	Queue       string       `json:"queue"`
	Owner       string       `json:"owner"`
	Key         string       `json:"key,omitempty"`
	Fingerprint string       `json:"fingerprint,omitempty"`
	Created     int64        `json:"created"`
	Deadline    int64        `json:"deadline"`
	Keep        int64        `json:"keep"`
	Status      store.Status `json:"status"`
	Tries       int          `json:"tries,omitempty"`
	StatusCode  int          `json:"status_code,omitempty"`
	Ended       int64        `json:"ended,omitempty"`
	NotBefore   int64        `json:"not_before,omitempty"`
	Token       string       `json:"token,omitempty"`
	LeaseEnd    int64        `json:"lease_end,omitempty"`
	Payload     int          `json:"payload_bytes,omitempty"`
	Response    int          `json:"response_bytes,omitempty"`

	PayloadSum  store.Checksum `json:"payload_crc,omitempty"`
	ResponseSum store.Checksum `json:"response_crc,omitempty"`
	Damaged     bool           `json:"damaged,omitempty"`
}

type queueRecord struct {
	Name    string `json:"name"`
	Queued  int    `json:"queued"`
	Running int    `json:"running"`
}

type pinRecord struct {
	Owner   []byte `json:"owner"` // may be a raw hash
	Target  string `json:"target"`
	Expires int64  `json:"expires"`
}

type sumRecord struct {
	Sum     int64 `json:"sum"`
	Expires int64 `json:"expires"`
}

type reportRecord struct {
	Report []byte `json:"report"`
}

func (r record) job() store.Job {
	return store.Job{
		ID: r.ID, Queue: r.Queue, Owner: r.Owner, Key: r.Key, Fingerprint: r.Fingerprint,
		Created: timeOf(r.Created), Deadline: timeOf(r.Deadline), Keep: time.Duration(r.Keep) * time.Millisecond,
		Status: r.Status, Tries: r.Tries, StatusCode: r.StatusCode, ResponseSize: r.Response, Ended: timeOf(r.Ended), Damaged: r.Damaged,
	}
}

// entry is a job's place in one index.
type entry struct {
	in         bucket
	key, value []byte
}

// entries lists every place in the indexes that follows from the job's status.
func (r record) entries() []entry {
	id, serial := []byte(r.ID), number(r.Serial)
	timer := entry{timerBucket, append(number(r.timer()), serial...), id}
	place := func(in bucket) entry {
		return entry{in, append(hash(r.Queue), serial...), append(number(r.Created), id...)}
	}
	switch {
	case r.Status == store.Running:
		return []entry{{runningBucket, serial, id}}
	case r.Status.Ended():
		return []entry{timer}
	case r.NotBefore != 0:
		return []entry{place(waitingBucket), timer}
	default:
		return []entry{place(readyBucket), timer}
	}
}

// timer is when Sweep must look at a job that is not running.
func (r record) timer() int64 {
	if r.Status.Ended() {
		return r.Ended + r.Keep
	}
	return earlier(r.NotBefore, r.Deadline)
}

// allEntries adds the entry that lasts as long as the job.
func (r record) allEntries() []entry {
	if r.Key == "" {
		return r.entries()
	}
	return append(r.entries(), entry{keyBucket, hash(r.Key), []byte(r.ID)})
}

const numberSize = 8

func number(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }

func numberAt(b []byte) int64 { return int64(binary.BigEndian.Uint64(b)) }

func hash(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:]
}

func timeOf(milli int64) time.Time {
	if milli == 0 {
		return time.Time{}
	}
	return time.UnixMilli(milli)
}

// earlier returns the earlier of two times, of which 0 means none.
func earlier(a, b int64) int64 {
	if a == 0 || b == 0 {
		return a + b
	}
	return min(a, b)
}

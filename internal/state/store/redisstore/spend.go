package redisstore

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

var (
	//go:embed spend.lua
	spendSource string

	postScript      = newScript(manages, spendSource, "post(cjson.decode(ARGV[1]), ARGV[2], ARGV[3])")
	putReportScript = newScript(adds, spendSource, "put_report(ARGV[1], ARGV[2], tonumber(ARGV[3]))")
	reportsScript   = newScript(reads, spendSource, "list_reports()")
)

type postedBatch struct {
	Instance string        `json:"instance"`
	Sequence int64         `json:"sequence,string"`
	Entries  []postedEntry `json:"entries,omitempty"`
	Unseat   []string      `json:"unseat,omitempty"`
}

type postedEntry struct {
	Key   string `json:"key"`
	Floor int64  `json:"floor,string"`
	Add   int64  `json:"add,string"`
	TTL   int64  `json:"ttl,string"`
}

// Post implements [store.Tallies].
func (s *Store) Post(ctx context.Context, batch store.Batch, now time.Time) (store.Balance, error) {
	posted := postedBatch{Instance: batch.Instance, Sequence: batch.Sequence, Unseat: batch.Unseat}
	for _, e := range batch.Entries {
		posted.Entries = append(posted.Entries, postedEntry{e.Key, e.Floor, e.Add, max(1, e.Expires.Sub(now).Milliseconds())})
	}
	encoded, _ := json.Marshal(posted) // strings and numbers always encode
	r, err := s.run(ctx, postScript, encoded, batch.Seat, store.SequenceKeep.Milliseconds())
	if err != nil {
		return store.Balance{}, err
	}
	balance := store.Balance{Seats: make(map[string][]byte)}
	for _, e := range batch.Entries {
		sum, err := strconv.ParseInt(r.text(), 10, 64)
		if err != nil {
			return store.Balance{}, fmt.Errorf("the sum %s: %w", e.Key, err)
		}
		balance.Sums = append(balance.Sums, sum)
	}
	for r.more() {
		instance := r.text()
		balance.Seats[instance] = r.bytes()
	}
	return balance, nil
}

// PutReport implements [store.Reports].
func (s *Store) PutReport(ctx context.Context, id string, report []byte, most int) error {
	_, err := s.run(ctx, putReportScript, id, report, most)
	return err
}

// Reports implements [store.Reports].
func (s *Store) Reports(ctx context.Context) (reports [][]byte, _ error) {
	r, err := s.run(ctx, reportsScript)
	if err != nil {
		return nil, err
	}
	for r.more() {
		reports = append(reports, r.bytes())
	}
	return reports, nil
}

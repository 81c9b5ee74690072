package incident

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// SaveInterval is how often a report that changes should be saved. One that has long gone without was interrupted.
const (
	SaveInterval = 5 * time.Second
	abandoned    = 6 * SaveInterval
)

// Save stores the reports that have changed after a time.
func (t *Tracker) Save(ctx context.Context, to store.Reports, since time.Time) error {
	for _, report := range t.Since(since) {
		encoded, err := json.Marshal(report)
		if err != nil {
			return err
		}
		if err := to.PutReport(ctx, report.ID, encoded, Kept); err != nil {
			return err
		}
	}
	return nil
}

// List gives the stored reports and this process's own, newest first. With an error it still gives the latter.
func (t *Tracker) List(ctx context.Context, from store.Reports, now time.Time) ([]Report, error) {
	reports := append([]Report{}, t.Since(time.Time{})...)
	stored, err := from.Reports(ctx)
	for _, encoded := range stored {
		var report Report
		if json.Unmarshal(encoded, &report) != nil || slices.ContainsFunc(reports, func(own Report) bool { return own.ID == report.ID }) {
			continue
		}
		if report.State == Ongoing && now.Sub(report.Until) > abandoned {
			report.State = Interrupted
		}
		reports = append(reports, report)
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Compare(b.ID, a.ID) })
	return reports[:min(len(reports), Kept)], err
}

package redisstore

import (
	"context"
	_ "embed"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

var (
	//go:embed records.lua
	recordsSource string
	//go:embed repair.lua
	repairSource string

	recordsPrelude = fmt.Sprintf("local record_size = %d\n%s\n", store.RecordSize, recordsSource)
	repairScript   = newScript(manages, recordsPrelude+repairSource, "repair(unpack(ARGV))")
)

// newJobScript checks the totals first: a script that fails halfway keeps what it has written.
func newJobScript(first access, source, call string) *redis.Script {
	return newScript(first, recordsPrelude+source+"\nload_totals()", call)
}

// mostRepairs bounds the damaged records that one call gets past.
const mostRepairs = 3

// runOnJobs runs a script again after a repair, if it meets damage.
func (s *Store) runOnJobs(ctx context.Context, script *redis.Script, args ...any) (*reply, error) {
	for repairs := 0; ; repairs++ {
		r, err := s.run(ctx, script, args...)
		if repairs == mostRepairs || !redis.HasErrorPrefix(err, "DAMAGED ") {
			return r, err
		}
		if err := s.repair(ctx, strings.Fields(err.Error())[1]); err != nil {
			return nil, fmt.Errorf("the store is damaged, and cannot be repaired: %w", err)
		}
	}
}

func (s *Store) repair(ctx context.Context, suspect string) error {
	r, err := s.run(ctx, repairScript, suspect, millis(time.Now()), store.DamagedKeep.Milliseconds())
	if err != nil {
		return err
	}
	var failed []string
	for r.more() {
		failed = append(failed, r.text())
	}
	s.Log.Error("the store was damaged, and has been repaired", zap.Strings("failed_jobs", failed))
	return nil
}

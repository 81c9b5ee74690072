package drill

import (
	"slices"
	"testing"
	"time"
)

func TestBatchScore(t *testing.T) {
	s := DefaultSettings()
	entries := []batchEntry{
		{fate: answeredLive}, {fate: lost}, {fate: jobUnfulfilled, due: s.incidentEnd()},
		{fate: answeredLive, due: s.Calm, ended: time.Hour}, {fate: lost, due: s.Calm},
		{fate: jobCompleted, due: s.Calm, ended: s.incidentEnd() + 3*time.Second}, {fate: jobCompleted, due: s.Calm},
	}
	got := scoreBatch(s, entries)
	want(t, "done", *got.DoneSeconds, 3)
	got.DoneSeconds = nil
	want(t, "counts", *got, BatchResult{Requests: 4, Live: 1, Jobs: 2, Lost: 1, JobsCompleted: 2, FailedOutside: 2})

	got = scoreBatch(s, append(entries, batchEntry{fate: jobUnfulfilled, due: s.Calm}))
	want(t, "with an unfulfilled job", *got, BatchResult{Requests: 5, Live: 1, Jobs: 3, Lost: 1, JobsCompleted: 2, FailedOutside: 2})
}

func TestFallbacksHoldTheChatsButNotTheBatchToo(t *testing.T) {
	s := DefaultSettings()
	chats := workloadOf(t, s)
	load := chats.withBatch(s)
	want(t, "chats unchanged", slices.EqualFunc(chats.calls, slices.DeleteFunc(slices.Clone(load.calls), func(c Call) bool { return c.batch }),
		func(a, b Call) bool { return a.At == b.At }), true)

	regions := regionOptions(s, load, named(t, "batch-overflow"), nil)
	slotsNeeded := map[bool]float64{}
	for _, call := range load.calls {
		if s.duringIncident(call.At) {
			slotsNeeded[call.batch] += (s.FirstToken + time.Duration(call.OutputTokens-1)*regions[1].TokenGap).Seconds() / s.Incident.Seconds()
		}
	}
	if slots := float64(regions[1].Slots + regions[2].Slots); slots <= slotsNeeded[false] || slots >= slotsNeeded[false]+slotsNeeded[true] {
		t.Errorf("the fallbacks have %v slots, for needs of %v", slots, slotsNeeded)
	}
}

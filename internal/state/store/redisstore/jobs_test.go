package redisstore

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

const queue = "batch"

var epoch = time.UnixMilli(1_800_000_000_000)

func newJob(id string) store.Job {
	return store.Job{ID: id, Queue: queue, Key: "key of " + id, Created: epoch, Deadline: epoch.Add(time.Hour), Keep: time.Hour}
}

func submit(t *testing.T, s *Store, id string) {
	t.Helper()
	_, err := s.Submit(t.Context(), newJob(id), []byte("prompt"), store.Limits{})
	must(t, err)
}

func claim(t *testing.T, s *Store) store.Claim {
	t.Helper()
	claimed, err := s.Claim(t.Context(), queue, epoch, time.Minute)
	must(t, err)
	return claimed
}

var completed = store.Outcome{Status: store.Completed, StatusCode: 200, Response: []byte("answer")}

func TestJobsSurviveACrashInTheirOrder(t *testing.T) {
	server := testenv.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always")
	s := open(t, server)
	for _, id := range []string{"done", "abandoned", "returned", "unread"} {
		submit(t, s, id)
	}
	must(t, s.Settle(t.Context(), claim(t, s).Lease, completed, epoch))
	claim(t, s)
	must(t, s.Settle(t.Context(), claim(t, s).Lease, store.Outcome{Status: store.Queued}, epoch))
	report := Report{Instance: "one", Sequence: 1}
	_, err := s.Exchange(t.Context(), report)
	must(t, err)

	server.Restart()
	eventually(t, func() error {
		_, err := s.Sweep(t.Context(), epoch.Add(time.Minute))
		return err
	})
	for _, want := range []string{"abandoned", "returned", "unread"} {
		if got := claim(t, s); got.Job.ID != want || string(got.Payload) != "prompt" {
			t.Errorf("claimed %+v; want %s", got, want)
		}
	}
	if response, err := s.Response(t.Context(), "done"); err != nil || string(response) != "answer" {
		t.Errorf("the finished job has %q, %v", response, err)
	}
	if answer, err := s.Exchange(t.Context(), report); err != nil || !answer.Joined {
		t.Errorf("shares were written to disk: %+v, %v", answer, err)
	}
}

func TestEndedJobsLeaveNothingBehind(t *testing.T) {
	server := testenv.StartRedis(t)
	s, client := open(t, server), inspect(t, server)
	submit(t, s, "held")
	claim(t, s)
	for i := range 300 {
		submit(t, s, fmt.Sprint(i))
		switch i % 3 {
		case 0:
			must(t, s.Settle(t.Context(), claim(t, s).Lease, completed, epoch))
			continue
		case 1:
			must(t, s.Settle(t.Context(), claim(t, s).Lease, store.Outcome{Status: store.Queued, NotBefore: epoch.Add(time.Second)}, epoch))
		}
		_, err := s.Cancel(t.Context(), fmt.Sprint(i), epoch)
		must(t, err)
	}
	stream := client.Keys(t.Context(), "*:stream:*").Val()[0]
	if entries, pending := client.XLen(t.Context(), stream).Val(), client.XPending(t.Context(), stream, "workers").Val(); entries != 1 || pending.Count != 1 {
		t.Errorf("with one job unfinished, the stream has %d entries, and pending %+v", entries, pending)
	}

	for day := range 4 {
		_, err := s.Sweep(t.Context(), epoch.AddDate(0, 0, 1+day))
		must(t, err)
	}
	keys := client.Keys(t.Context(), "*").Val()
	if slices.Sort(keys); !slices.Equal(keys, []string{s.prefix + "format", s.prefix + "job-totals"}) {
		t.Errorf("the keys are %q", keys)
	}
}

func TestServerOutOfMemoryRefusesNewJobsAndFinishesOldOnes(t *testing.T) {
	server := testenv.StartRedis(t)
	s := open(t, server)
	submit(t, s, "old")
	must(t, inspect(t, server).ConfigSet(t.Context(), "maxmemory", "1").Err())
	if _, err := s.Submit(t.Context(), newJob("new"), nil, store.Limits{}); err == nil || !strings.Contains(err.Error(), "maxmemory") {
		t.Errorf("got %v", err)
	}
	must(t, s.Settle(t.Context(), claim(t, s).Lease, completed, epoch))
	if job, err := s.Get(t.Context(), "old"); err != nil || job.Status != store.Completed {
		t.Errorf("got %+v, %v", job, err)
	}
	_, err := s.Sweep(t.Context(), epoch.Add(time.Hour))
	must(t, err)
	if survey, err := s.Survey(t.Context()); err != nil || survey.Bytes != 0 {
		t.Errorf("got %+v, %v", survey, err)
	}
}

func TestNewerFormatIsRefused(t *testing.T) {
	server := testenv.StartRedis(t)
	s, client := open(t, server), inspect(t, server)
	submit(t, s, "job")
	if version, err := client.Get(t.Context(), s.prefix+"format").Int(); err != nil || version != format {
		t.Fatalf("the recorded format is %d, %v", version, err)
	}
	must(t, client.Incr(t.Context(), s.prefix+"format").Err())
	_, read := s.Get(t.Context(), "job")
	_, exchanged := s.Exchange(t.Context(), Report{Instance: "one"})
	for _, err := range []error{read, exchanged, s.SetDrain(t.Context(), "own", true), s.PutPins(t.Context(), nil, epoch)} {
		if !errors.Is(err, store.ErrNewerFormat) {
			t.Errorf("got %v", err)
		}
	}
}

func TestServerFreesPins(t *testing.T) {
	server := testenv.StartRedis(t)
	s := open(t, server)
	must(t, s.PutPins(t.Context(), []store.Pin{{Key: "resp", Target: "own", Expires: epoch.Add(time.Hour)}}, epoch))
	if left := inspect(t, server).PTTL(t.Context(), s.prefix+"pin:resp").Val(); left < time.Hour || left > time.Hour+time.Minute {
		t.Errorf("the key lives for %s", left)
	}
}

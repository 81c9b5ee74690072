package drill

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

const (
	// Batch requests are a quarter as many as chats and four times as long, so they need about as many slots.
	batchShare  = 0.25
	batchLength = 4

	batchHeader = "X-Workload"
	batchClass  = "batch"
	pollGap     = 250 * time.Millisecond
)

// batchObjective allows as long for the wait as for the answer.
func (s Settings) batchObjective() time.Duration { return 2 * (s.Objective + batchLength*s.Answer) }

func (s Settings) batchPatience() time.Duration { return s.batchObjective() + s.Patience() }

// fate is what became of a batch request.
type fate int

const (
	// lost is neither the right answer in time, nor a 202.
	lost fate = iota
	answeredLive
	jobCompleted
	// jobUnfulfilled is a job that did not show the right answer before the run ended.
	jobUnfulfilled
)

type batchEntry struct {
	fate       fate
	due, ended time.Duration
}

// BatchResult covers the batch requests that were due during the incident.
type BatchResult struct {
	Requests int `json:"requests"`
	// Live, Jobs and Lost add up to Requests. A request is lost if it got
	// neither the right answer before its client gave up, nor a 202.
	Live int `json:"live"`
	Jobs int `json:"jobs"`
	Lost int `json:"lost"`
	// JobsCompleted counts the jobs that showed the right answer.
	JobsCompleted int `json:"jobs_completed"`
	// DoneSeconds runs from the incident's end until the last job was seen
	// complete. It is nil if there was no job, or one did not complete.
	DoneSeconds *float64 `json:"done_seconds"`
	// FailedOutside counts the requests due before or after the incident that
	// got the right answer neither live nor as a job.
	FailedOutside int `json:"failed_outside"`
}

func scoreBatch(s Settings, entries []batchEntry) *BatchResult {
	var result BatchResult
	last := s.incidentEnd()
	for _, e := range entries {
		if !s.duringIncident(e.due) {
			if e.fate == lost || e.fate == jobUnfulfilled {
				result.FailedOutside++
			}
			continue
		}
		result.Requests++
		switch e.fate {
		case lost:
			result.Lost++
		case answeredLive:
			result.Live++
		case jobCompleted:
			result.Jobs++
			result.JobsCompleted++
			last = max(last, e.ended)
		case jobUnfulfilled:
			result.Jobs++
		}
	}
	if result.Jobs > 0 && result.JobsCompleted == result.Jobs {
		result.DoneSeconds = new(inSeconds(last - s.incidentEnd()))
	}
	return &result
}

// sendBatch makes one non-streamed call, with no retry, and follows its job until ctx ends.
func (s *Stage) sendBatch(ctx context.Context, number int, call Call) fate {
	live, hangUp := context.WithTimeout(ctx, s.settings.batchPatience())
	defer hangUp()
	resp, err := s.post(live, paths[plainChat], request{
		Model: Model, User: batchClass, MaxTokens: call.OutputTokens,
		// No chat has a negative number, so none shares this prompt.
		Messages: []message{userSays(call.prompt(s.settings.Seed, -1-number))},
	}, http.Header{batchHeader: {batchClass}, "Prefer": {"respond-async"}})
	if err != nil {
		return lost
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	switch {
	case err != nil:
	case resp.StatusCode == http.StatusAccepted:
		return s.followJob(ctx, resp.Header.Get("Location"), call)
	case resp.StatusCode == http.StatusOK && call.answeredBy(gjson.ParseBytes(body)):
		return answeredLive
	}
	return lost
}

func (s *Stage) followJob(ctx context.Context, location string, call Call) fate {
	for WaitUntil(ctx, time.Now().Add(pollGap)) == nil {
		job, err := s.readJob(ctx, location)
		switch status := job.Get("status").Str; {
		case err != nil || status == "queued" || status == "running":
		case status == "completed" && call.answeredBy(job.Get("response.body")):
			return jobCompleted
		default:
			return jobUnfulfilled
		}
	}
	return jobUnfulfilled
}

func (s *Stage) readJob(ctx context.Context, location string) (gjson.Result, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.proxy.URL()+location, http.NoBody)
	if err != nil {
		return gjson.Result{}, err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return gjson.Result{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	return gjson.ParseBytes(body), err
}

// answeredBy checks the prompt's size too, since answers of one length have the same text.
func (c Call) answeredBy(completion gjson.Result) bool {
	return completion.Get("choices.0.message.content").Str == sim.Prose(c.OutputTokens) &&
		completion.Get("usage.prompt_tokens").Int() == int64(c.PromptTokens)
}

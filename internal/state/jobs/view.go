package jobs

import (
	"encoding/json"
	"unicode/utf8"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/state/store"
)

// View is a job as its owner sees it. Times are Unix seconds.
type View struct {
	ID         string       `json:"id"`
	Status     store.Status `json:"status"`
	Tries      int          `json:"tries"`
	CreatedAt  int64        `json:"created_at"`
	DeadlineAt int64        `json:"deadline_at"`
	EndedAt    int64        `json:"ended_at,omitempty"`
	KeptUntil  int64        `json:"kept_until,omitempty"`
	// Response is nil until the job ends, and if it was cancelled or never answered.
	Response *Response `json:"response"`
}

// Response is a job's answer, or its last error.
type Response struct {
	StatusCode int `json:"status_code"`
	// Body is a JSON string if the answer was not JSON.
	Body json.RawMessage `json:"body"`
}

func newView(job store.Job, body []byte) View {
	v := View{ID: job.ID, Status: job.Status, Tries: job.Tries, CreatedAt: job.Created.Unix(), DeadlineAt: job.Deadline.Unix()}
	if job.Status.Ended() {
		v.EndedAt, v.KeptUntil = job.Ended.Unix(), job.Ended.Add(job.Keep).Unix()
	}
	if showsResponse(job) {
		if !json.Valid(body) || !utf8.Valid(body) {
			body, _ = json.Marshal(string(body)) // a string always encodes
		}
		v.Response = &Response{StatusCode: job.StatusCode, Body: body}
	}
	return v
}

// showsResponse hides an earlier try's error, which a client would take for the result.
func showsResponse(job store.Job) bool {
	return job.Status.Ended() && job.Status != store.Cancelled && job.StatusCode != 0
}

package jobs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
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
	Response *Response `json:"-"`

	damaged bool
}

// Response is a job's answer, or its last error.
type Response struct {
	StatusCode int
	Body       []byte
}

func newView(job store.Job) View {
	v := View{ID: job.ID, Status: job.Status, Tries: job.Tries, CreatedAt: job.Created.Unix(), DeadlineAt: job.Deadline.Unix()}
	if job.Status.Ended() {
		v.EndedAt, v.KeptUntil = job.Ended.Unix(), job.Ended.Add(job.Keep).Unix()
	}
	return v
}

func damagedView(job store.Job) View {
	v := newView(job)
	v.Status, v.damaged = store.Failed, true
	v.Response = &Response{StatusCode: http.StatusInternalServerError, Body: errorBody("job_damaged", "The stored job cannot be read.")}
	return v
}

// showsResponse hides an earlier try's error, which a client would take for the result.
func showsResponse(job store.Job) bool {
	return job.Status.Ended() && job.Status != store.Cancelled && job.StatusCode != 0
}

// WriteJSON makes no copy of the response's body, which becomes a string if it is not JSON.
func (v View) WriteJSON(w io.Writer) error {
	head, _ := json.Marshal(v) // strings and numbers always encode
	head = bytes.TrimSuffix(head, []byte("}"))
	if v.Response == nil {
		_, err := fmt.Fprintf(w, `%s,"response":null}`, head)
		return err
	}
	_, err := fmt.Fprintf(w, `%s,"response":{"status_code":%d,"body":`, head, v.Response.StatusCode)
	if err != nil {
		return err
	}
	if body := v.Response.Body; json.Valid(body) && utf8.Valid(body) {
		_, err = w.Write(body)
	} else {
		err = writeQuoted(w, body)
	}
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, "}}")
	return err
}

// writeQuoted writes text as a JSON string, a piece at a time: escapes can make it six times as long.
func writeQuoted(w io.Writer, text []byte) error {
	const pieceSize = 16 << 10
	_, err := io.WriteString(w, `"`)
	for err == nil && len(text) > 0 {
		end := min(pieceSize, len(text))
		for end < min(pieceSize+utf8.UTFMax, len(text)) && !utf8.RuneStart(text[end]) {
			end++
		}
		quoted, _ := json.Marshal(string(text[:end])) // a string always encodes
		_, err = w.Write(quoted[1 : len(quoted)-1])
		text = text[end:]
	}
	if err != nil {
		return err
	}
	_, err = io.WriteString(w, `"`)
	return err
}

package pipeline

import (
	"cmp"
	"net/http"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// heartbeatLine is a comment with no blank line after it, which would make an empty event that some SDKs fail on.
const heartbeatLine = ": keep-alive\n"

// heartbeat keeps a stream's connection from looking idle to the hops in front. The reply's lock guards it.
type heartbeat struct {
	interval time.Duration
	// timer is nil while there are no heartbeats.
	timer *time.Timer
	// heard is when the caller was last sent anything, and midLine says that this ended inside a line.
	heard   time.Time
	midLine bool
	// mayOpen lets a heartbeat begin the response, and opened says that one did.
	mayOpen, opened bool
}

// startHeartbeats must be followed by stopHeartbeats before the handler returns.
func (r *reply) startHeartbeats(interval time.Duration, mayOpen bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heartbeat = heartbeat{interval: interval, heard: time.Now(), mayOpen: mayOpen, timer: time.AfterFunc(interval, r.beat)}
}

func (r *reply) stopHeartbeats() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.heartbeat.timer != nil {
		r.heartbeat.timer.Stop()
		r.heartbeat.timer = nil
	}
}

func (r *reply) beat() {
	r.mu.Lock()
	defer r.mu.Unlock()
	h := &r.heartbeat
	if h.timer == nil {
		return
	}
	if early := h.interval - time.Since(h.heard); early > 0 {
		h.timer.Reset(early)
		return
	}
	if h.mayOpen && !r.headerTaken {
		r.client.Header().Set("Content-Type", "text/event-stream")
		r.client.Header().Set("Cache-Control", "no-cache")
		r.client.WriteHeader(http.StatusOK)
		r.headerTaken, h.opened = true, true
	}
	if (h.opened || r.status == http.StatusOK) && !h.midLine {
		// The request's context tells of a client that has left.
		_, _ = r.write([]byte(heartbeatLine))
		_ = http.NewResponseController(r.client).Flush()
	}
	h.timer.Reset(h.interval)
}

// note takes what the caller has just been sent.
func (h *heartbeat) note(sent []byte) {
	if h.timer != nil && len(sent) > 0 {
		h.heard, h.midLine = time.Now(), sent[len(sent)-1] != '\n'
	}
}

// errorEvent restates an error response for a stream that a heartbeat has begun.
func errorEvent(api *wire.API, status int, body []byte) []byte {
	detail := gjson.GetBytes(body, "error")
	return api.ErrorEvent(&wire.Problem{
		Status:  status,
		Code:    cmp.Or(detail.Get("code").Str, detail.Get("type").Str, upstream.CodeProviderError),
		Message: cmp.Or(detail.Get("message").Str, detail.Str, gjson.GetBytes(body, "message").Str, http.StatusText(status)),
	})
}

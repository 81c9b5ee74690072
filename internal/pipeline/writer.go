package pipeline

import (
	"maps"
	"net/http"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// attemptWriter reaches the client once its attempt has won, and discards
// everything otherwise. It has no Unwrap, which would get round that.
type attemptWriter struct {
	*attempt
	// header is nil until it is asked for. opens says that it is the client's own, so that this attempt begins the response.
	header            http.Header
	opens, forwarding bool
	// lateStatus and lateBody hold an error that came after a heartbeat had begun the response.
	lateStatus int
	lateBody   []byte
	// unflushed says that bytes wait which nothing else is about to send on.
	unflushed bool
}

// Header gives an attempt a copy, unless it has won already, as is usual.
func (w *attemptWriter) Header() http.Header {
	if w.header == nil && w.won {
		w.takeHeader()
	}
	if w.header == nil {
		w.header = w.contest.reply.copyHeader()
	}
	return w.header
}

// takeHeader makes the winner's header the client's, unless the response has begun.
func (w *attemptWriter) takeHeader() {
	client := w.contest.reply.takeHeader()
	if client == nil {
		return
	}
	if w.header != nil {
		clear(client)
		maps.Copy(client, w.header)
	}
	w.header, w.opens = client, true
}

func (w *attemptWriter) WriteHeader(status int) {
	if w.forwarding || status < http.StatusOK {
		return
	}
	if !w.selected && !w.won {
		// Another handler answers in reverse_proxy's place.
		w.won = w.ticket.Claim(time.Now())
	}
	if !w.won {
		return
	}
	w.forwarding = true
	w.takeHeader()
	if !w.opens && status != http.StatusOK {
		w.lateStatus = status
		return
	}
	w.contest.reply.begin(status)
}

// close sends a late error, now that it is whole.
func (w *attemptWriter) close() {
	if w.lateStatus != 0 {
		w.contest.reply.send(w.lateStatus, nil, w.lateBody)
	}
}

func (w *attemptWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if !w.forwarding {
		return len(p), nil
	}
	if w.lateStatus != 0 {
		w.lateBody = append(w.lateBody, p[:min(len(p), wire.MaxErrorBytes-len(w.lateBody))]...)
		return len(p), nil
	}
	if w.answer != nil {
		// The caller may name this state as soon as it has read it.
		w.contest.pin(w.answer.TakeIssued(), w.client.Name)
	}
	w.unflushed = w.answer == nil || !w.answer.Spent()
	return w.contest.reply.Write(p)
}

// FlushError is how http.ResponseController flushes. A stream's header goes with
// its first token, which is at hand, and its last event with the response's end.
func (w *attemptWriter) FlushError() error {
	if !w.forwarding || w.answer != nil && !w.unflushed {
		return nil
	}
	return w.contest.reply.flush()
}

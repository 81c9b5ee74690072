package pipeline

import (
	"maps"
	"net/http"
	"time"
)

// attemptWriter reaches the client once its attempt has won, and discards
// everything otherwise. It has no Unwrap, which would get round that.
type attemptWriter struct {
	*attempt
	// header is nil until it is asked for, and is the client's own once shared is set.
	header             http.Header
	shared, forwarding bool
	// unflushed says that bytes wait which nothing else is about to send on.
	unflushed bool
}

// Header gives an attempt a copy, unless it has won already, as is usual.
func (w *attemptWriter) Header() http.Header {
	if w.header != nil {
		return w.header
	}
	c := w.call
	c.headerMu.Lock()
	defer c.headerMu.Unlock()
	switch {
	case c.headerTaken:
		w.header = make(http.Header)
	case w.won:
		w.header, w.shared, c.headerTaken = c.writer.Header(), true, true
	default:
		w.header = c.writer.Header().Clone()
	}
	return w.header
}

// share makes the winner's header the client's.
func (w *attemptWriter) share() {
	own := w.Header()
	if w.shared {
		return
	}
	c := w.call
	c.headerMu.Lock()
	defer c.headerMu.Unlock()
	w.header, w.shared, c.headerTaken = c.writer.Header(), true, true
	clear(w.header)
	maps.Copy(w.header, own)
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
	if w.forwarding = true; w.call.broken != nil {
		// It continues a response that has begun.
		return
	}
	w.share()
	w.call.record.Status = status
	w.call.writer.WriteHeader(status)
}

func (w *attemptWriter) Write(p []byte) (int, error) {
	if w.WriteHeader(http.StatusOK); !w.forwarding {
		return len(p), nil
	}
	if w.answer != nil {
		w.pin(w.answer.TakeIssued())
	}
	w.unflushed = w.answer == nil || !w.answer.Spent()
	return w.call.writer.Write(p)
}

// FlushError is how http.ResponseController flushes. A stream's header goes with
// its first token, which is at hand, and its last event with the response's end.
func (w *attemptWriter) FlushError() error {
	if !w.forwarding || w.answer != nil && !w.unflushed {
		return nil
	}
	return http.NewResponseController(w.call.writer).Flush()
}

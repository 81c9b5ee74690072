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
	header     http.Header
	forwarding bool
	// unflushed says that bytes wait which nothing else is about to send on.
	unflushed bool
}

func (w *attemptWriter) Header() http.Header { return w.header }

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
	shared := w.call.writer.Header()
	clear(shared)
	maps.Copy(shared, w.header)
	w.header, w.call.record.Status = shared, status
	w.call.writer.WriteHeader(status)
}

func (w *attemptWriter) Write(p []byte) (int, error) {
	if w.WriteHeader(http.StatusOK); !w.forwarding {
		return len(p), nil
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

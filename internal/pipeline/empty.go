package pipeline

import (
	"context"
	"io"
	"net/http"
	"time"
)

// emptyAnswer is an answer without output. A broken server gives one, and so may a model that has nothing to say.
type emptyAnswer struct {
	attempt *attempt
	body    []byte
}

// contendEmpty puts the first empty answer aside, so that another target is tried. A second one is the model's own.
func (a *attempt) contendEmpty() (*http.Response, error) {
	c := a.contest
	a.answeredAt = time.Now()
	if a.lesser || c.empty.Load() != nil && c.undecided.Load() == 1 {
		a.won = a.ticket.Claim(a.answeredAt)
		if a.won {
			return a.answer.Response, nil
		}
		return nil, context.Canceled
	}
	body, _ := io.ReadAll(a.answer.Response.Body) // the answer keeps its own errors
	if a.answer.Failure != nil {
		return nil, a.answer.Failure
	}
	c.empty.CompareAndSwap(nil, &emptyAnswer{a, body})
	return nil, context.Canceled
}

// settleForEmpty relays the answer that was put aside, if no other has come. It reports whether it did.
func (c *contest) settleForEmpty() bool {
	empty := c.empty.Load()
	if empty == nil || c.winner != nil || c.broken != nil {
		return false
	}
	a, header := empty.attempt, empty.attempt.answer.Response.Header
	c.winner, a.won, a.err = a, true, nil
	c.pin(a.answer.TakeIssued(), a.client.Name)
	for _, name := range []string{"Connection", "Keep-Alive", "Alt-Svc"} {
		header.Del(name)
	}
	c.reply.signFrom(a, header)
	c.reply.send(http.StatusOK, header, empty.body)
	return true
}

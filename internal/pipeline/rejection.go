package pipeline

import (
	"context"
	"hash/maphash"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// questionInterval is how often a rejected attempt looks for the result of the probe that it waits for.
const questionInterval = 10 * time.Millisecond

// question finds out whose fault a rejection in unknown words is. If it is the target's, it becomes a failure like any other.
func (a *attempt) question(ctx context.Context) {
	f := a.failure
	wording := maphash.Comparable(hashSeed, [2]string{f.Code, f.Message})
	for {
		switch a.ticket.Question(wording, time.Now()) {
		case admission.OnRequest:
			return
		case admission.OnTarget:
			f.Cause = wire.Refused
			return
		}
		select {
		case <-time.After(questionInterval):
		case <-ctx.Done():
			f.Cancelled = true
			return
		}
	}
}

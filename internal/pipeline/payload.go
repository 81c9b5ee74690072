package pipeline

import (
	"cmp"
	"sync"

	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// payload lends the body to attempts. Its buffer is reused once the call has
// dropped it and the last borrower is done, which may be after the call has ended.
type payload struct {
	mu     sync.Mutex
	buffer *memory.Buffer
	// request is the caller's own, and is nil once dropped. trimmed, if set, is sent in its place.
	request, trimmed *wire.Request
	// maxOutput is the cap to apply, or 0.
	maxOutput int
	borrowers int
}

// borrow returns the request for a target with this cap field, or nil once it is dropped.
func (p *payload) borrow(capField string) *wire.Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.request == nil {
		return nil
	}
	p.borrowers++
	request, _ := p.shaped(capField)
	return request
}

// accountBeside opens an account for a copy of the body.
func (p *payload) accountBeside(g *Gateway) *memory.Account {
	p.mu.Lock()
	defer p.mu.Unlock()
	return g.OpenAccount().Beside(p.buffer)
}

// lease is one borrower's hold on the body.
type lease payload

func (l *lease) Close() error {
	p := (*payload)(l)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.borrowers--
	p.releaseIfUnused()
	return nil
}

// drop says that no further attempt will need the body. Later calls do nothing, as with no payload.
func (p *payload) drop() {
	if p == nil {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.request, p.trimmed = nil, nil
	p.releaseIfUnused()
}

func (p *payload) releaseIfUnused() {
	if p.request == nil && p.borrowers == 0 {
		p.buffer.Release()
		p.buffer = nil
	}
}

// shrink applies a ladder's limits to whatever is sent from now on. It returns
// the steps that change the request, and the request as a target will get it.
func (p *payload) shrink(ladder degrade.Ladder) (steps []string, shrunk *wire.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if trimmed, changed := p.request.Trimmed(ladder.MaxPrompt); changed {
		p.trimmed = trimmed
	}
	p.maxOutput = ladder.MaxOutput
	shrunk, capped := p.shaped("max_tokens")
	if capped {
		// A lower limit that one kind of target needs under another name is no cap.
		_, capped = p.shaped("max_completion_tokens")
	}
	if capped {
		steps = append(steps, string(degrade.CapOutput))
	}
	if p.trimmed != nil {
		steps = append(steps, string(degrade.TrimContext))
	}
	return steps, shrunk
}

func (p *payload) shaped(capField string) (request *wire.Request, capped bool) {
	return cmp.Or(p.trimmed, p.request).Capped(p.maxOutput, capField)
}

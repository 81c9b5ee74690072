package sim

import (
	"errors"
	"fmt"
	"math"
	"time"
)

// FaultKind is a way for a region to misbehave.
type FaultKind int

const (
	// Healthy is the absence of a fault.
	Healthy FaultKind = iota
	// Status answers with Fault.Status and an error body.
	Status
	// Refuse closes the listener and every open connection.
	Refuse
	// Stall sends 200 and the preamble, then only pings until the client
	// leaves, even if the region heals. It holds no slot.
	Stall
	// StreamError sends 200 and the preamble, then an error in place of the
	// first token. A non-streamed call gets the error as the body of a 200.
	StreamError
	// Late adds Fault.Delay to the first token, while holding a slot.
	Late
	// CutClean ends the response properly after Fault.AfterTokens, with no
	// terminal event. Every cut leaves a non-streamed call with half its body.
	CutClean
	// CutReset resets the connection after Fault.AfterTokens.
	CutReset
	// CutMidEvent ends the response halfway through the event that follows
	// Fault.AfterTokens.
	CutMidEvent
	// Freeze stops everything where it is, answers under way too, and keeps the
	// connections open, as SIGSTOP does. All goes on when the region heals.
	Freeze
	// Hang sends nothing, not even a status, until the client leaves.
	Hang
	// Pause adds Fault.Delay after Fault.AfterTokens.
	Pause
	// Drag puts Fault.Delay between the tokens.
	Drag
)

// TinyPrompt is the size, in bytes of text, below which Fault.SpareTiny applies.
const TinyPrompt = 100

// Fault says how a region treats inference requests. Apart from Refuse and
// Freeze, it leaves /health, /metrics, /v1/models and token counting alone, as real
// failures tend to.
type Fault struct {
	Kind FaultKind
	// Share is the fraction of requests affected. Zero means all.
	Share float64
	// SpareTiny exempts prompts under TinyPrompt, so that health probes pass
	// while real traffic suffers.
	SpareTiny bool
	// Model, when set, exempts all other models.
	Model string

	// Status is the HTTP status of the Status kind.
	Status int
	// RetryAfter, when set, is sent with it as the Retry-After header.
	RetryAfter string
	// Delay is the time that Late, Pause or Drag takes.
	Delay time.Duration
	// AfterTokens is how many tokens precede a cut or a pause. A shorter answer is cut
	// after its last token.
	AfterTokens int
}

func (f Fault) validate() error {
	switch {
	case f.Kind < Healthy || f.Kind > Drag:
		return fmt.Errorf("unknown fault kind %d", f.Kind)
	case math.IsNaN(f.Share) || f.Share < 0 || f.Share > 1:
		return fmt.Errorf("fault share is %v; use a value from 0 to 1", f.Share)
	case (f.Kind == Refuse || f.Kind == Freeze) && (f.SpareTiny || f.partial() || f.Model != ""):
		return errors.New("a closed or frozen region fails everyone; drop Share, SpareTiny and Model")
	case f.Kind == Status && (f.Status < 200 || f.Status > 599):
		return fmt.Errorf("fault status is %d; use a value from 200 to 599", f.Status)
	case f.Delay < 0 || f.AfterTokens < 0:
		return errors.New("fault Delay and AfterTokens must not be negative")
	}
	return nil
}

func (f Fault) partial() bool { return f.Share > 0 && f.Share < 1 }

func (f Fault) cuts() bool {
	return f.Kind == CutClean || f.Kind == CutReset || f.Kind == CutMidEvent
}

func (f Fault) spares(in request) bool {
	return f.SpareTiny && len(in.prompt) < TinyPrompt || f.Model != "" && f.Model != in.model
}

// tokenTime is when a token is due, counted from the first.
func (f Fault) tokenTime(i int, usualGap time.Duration) time.Duration {
	switch {
	case f.Kind == Drag:
		return time.Duration(i) * f.Delay
	case f.Kind == Pause && i >= f.AfterTokens:
		return time.Duration(i)*usualGap + f.Delay
	}
	return time.Duration(i) * usualGap
}

// draw decides a request's fault and its first-token time before prefill. It
// always takes the same draws, so a fault does not shift the seeded sequence.
func (r *Region) draw(in request) (Fault, time.Duration) {
	r.mu.Lock()
	fault, chance, normal := r.fault, r.random.Float64(), r.random.NormFloat64()
	r.mu.Unlock()

	if fault.spares(in) || fault.partial() && chance >= fault.Share {
		fault = Fault{}
	}
	firstToken := time.Duration(float64(r.opts.FirstToken) * math.Exp(r.opts.Spread*normal))
	if fault.Kind == Late {
		firstToken += fault.Delay
	}
	return fault, firstToken
}

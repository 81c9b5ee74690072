package qualify

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
	"unicode"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	userAgent = "caddy-llm-failover-qualify"
	// stallTimeout bounds the silence in an answer, and answerTimeout the whole of it.
	stallTimeout, answerTimeout = 5 * time.Minute, 30 * time.Minute
	// spareEvents allows for output events that carry no token of their own.
	spareEvents = 32
	// longestQuote bounds, in characters, what is repeated of a provider's error.
	longestQuote = 300

	linkRounds  = 3
	linkTimeout = 10 * time.Second
	// LinkRequests is how often a test fetches /models, which costs nothing, to time the network.
	LinkRequests = 2 * linkRounds
)

// Causes of failure that only a test has.
const (
	causeOverrun     wire.Cause = "output_limit_ignored"
	causeInterrupted wire.Cause = "interrupted"
)

// kind says what a request finds ready at the target.
type kind int

const (
	// cold has a new connection and an unseen prompt.
	cold kind = iota
	// moved has an open connection and an unseen prompt, as a conversation does that fails over.
	moved
	// warm has an open connection and a prompt that the target has just seen.
	warm
)

var kinds = [...]kind{cold, moved, warm}

// sample is how one request went.
type sample struct {
	kind                    kind
	sent, firstToken, ended time.Time
	// connecting is the part of the wait for the first token that went on a new connection.
	connecting time.Duration
	outcome    admission.Outcome
	// billed is the target's own count of tokens, or 0.
	billed int
	// failure is nil for a whole answer.
	failure *Failure
	// dropped says that the failure was an open connection closing before any response.
	dropped                  bool
	requestLimit, tokenLimit int
}

func (s sample) wait() time.Duration      { return s.firstToken.Sub(s.sent) }
func (s sample) streaming() time.Duration { return s.ended.Sub(s.firstToken) }
func (s sample) total() time.Duration     { return s.ended.Sub(s.sent) }

// Failure is why a request got no whole answer.
type Failure struct {
	Cause  wire.Cause `json:"cause"`
	Status int        `json:"status,omitempty"`
	// Message holds no key, and nothing that a terminal would obey.
	Message string `json:"message,omitempty"`
	// Line is the prompt's place in its file, or 0.
	Line int `json:"line,omitempty"`
}

func (f *Failure) String() string {
	text := string(f.Cause)
	if f.Status != 0 {
		text += fmt.Sprintf(" (%d)", f.Status)
	}
	if f.Line != 0 {
		text += fmt.Sprintf(" for line %d", f.Line)
	}
	if f.Message != "" {
		text += ": " + f.Message
	}
	return text
}

func (s *sample) fail(f *upstream.Failure) {
	message := f.Message
	if f.Err != nil {
		message = cmp.Or(message, f.Err.Error())
	}
	s.outcome, s.failure = f.Outcome(), &Failure{Cause: f.Cause, Status: f.Status, Message: printable(message)}
	if f.Cancelled && f.Cause != wire.TimedOut {
		s.failure = &Failure{Cause: causeInterrupted}
	}
}

func printable(text string) string {
	shown := []rune(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text))
	if len(shown) > longestQuote {
		return string(shown[:longestQuote]) + "…"
	}
	return string(shown)
}

// send makes one call as the proxy would, and reads the answer to its end.
func (t *Target) send(ctx context.Context, client *upstream.Client, request *wire.Request) sample {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	var trace upstream.Trace
	call := upstream.Call{
		Request: request, Model: cmp.Or(t.served.Upstream, t.model), Header: http.Header{"User-Agent": {userAgent}},
		StallTimeout: stallTimeout, SendOnce: true, Trace: &trace,
	}
	s := sample{sent: time.Now()}
	answer, failure := client.Send(ctx, call)
	s.firstToken = time.Now()
	if failure != nil {
		s.fail(failure)
		s.dropped = trace.Reused && s.failure.Cause == wire.Unreachable
		s.noteLimits(failure.Header)
		return s
	}
	outputs, overran := readOutputs(answer.Response.Body, request)
	s.ended = time.Now()
	_ = answer.Response.Body.Close() // the answer records how reading it went
	s.noteLimits(answer.Response.Header)
	if !trace.Reused {
		s.connecting = trace.Connected.Sub(s.sent)
	}
	s.outcome = answer.Outcome()
	s.outcome.OutputTokens = cmp.Or(s.outcome.OutputTokens, outputs)
	switch {
	case overran:
		s.failure = &Failure{Cause: causeOverrun, Message: fmt.Sprintf("the answer ran past its limit of %d tokens; check the target's cap_field", outputLimit(request))}
	case answer.Failure != nil:
		s.fail(answer.Failure)
	case answer.Usage.Input > 0:
		s.billed = answer.Usage.Input + s.outcome.OutputTokens
	}
	return s
}

func (s *sample) noteLimits(header http.Header) {
	requests, tokens := wire.Allowances(header, time.Now())
	s.requestLimit, s.tokenLimit = requests.Limit, tokens.Limit
}

// readOutputs counts the events that carry output. It gives up on an answer
// that ignores its limit, which could otherwise cost any amount.
func readOutputs(body io.Reader, request *wire.Request) (outputs int, overran bool) {
	if !request.Stream {
		_, _ = io.Copy(io.Discard, body)
		return 0, false
	}
	framer, stream := wire.NewFramer(body), wire.NewStream(request)
	for outputs <= outputLimit(request)+spareEvents {
		event, err := framer.Next()
		if err != nil {
			return outputs, false
		}
		if stream.Classify(event) == wire.Output {
			outputs++
		}
	}
	return outputs, true
}

// measureLink times a free request on a new connection and on an open one, as connection warming does.
func (d *dialer) measureLink(ctx context.Context) (admission.Link, error) {
	ctx, cancel := context.WithTimeout(ctx, linkTimeout)
	defer cancel()
	var fresh, reused []time.Duration
	for range linkRounds {
		client, err := d.client()
		if err != nil {
			return admission.Link{}, err
		}
		first, firstOK := touch(ctx, client)
		second, secondOK := touch(ctx, client)
		if err := client.Close(); err != nil {
			return admission.Link{}, err
		}
		// A target that cannot be reached is reported by the first inference.
		if firstOK && secondOK {
			fresh, reused = append(fresh, first), append(reused, second)
		}
	}
	roundTrip := percentile(reused, 50)
	return admission.Link{RoundTrip: roundTrip, Setup: max(0, percentile(fresh, 50)-roundTrip)}, nil
}

func touch(ctx context.Context, client *upstream.Client) (took time.Duration, ok bool) {
	const longestList = 16 << 20
	began := time.Now()
	response, err := client.Touch(ctx)
	if err != nil {
		return 0, false
	}
	took = time.Since(began)
	// Reading to the end keeps the connection.
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, longestList))
	return took, response.Body.Close() == nil
}

package pipeline

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/degrade"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// The headers that the proxy adds to a response, in canonical form.
const (
	headerTarget    = "Llm-Target"
	headerRegion    = "Llm-Region"
	headerClass     = "Llm-Class"
	headerAttempts  = "Llm-Attempts"
	headerRequestID = "Llm-Request-Id"
	headerDegraded  = "Llm-Degraded"

	headerTranslated = "Llm-Translated"
	headerEstimated  = "Llm-Estimated"
	headerPassedOver = "Llm-Passed-Over"
)

const (
	// statusClientLeft is what Caddy logs for a request whose client hung up.
	statusClientLeft = 499
	// lastWriteTime is how long a client has, after a timeout, to take the error.
	lastWriteTime = 2 * time.Second
)

// reply is the response to the caller, and what the caller has been told.
type reply struct {
	client http.ResponseWriter
	// api gives errors their shape.
	api *wire.API

	// mu guards the client and the status while attempts and heartbeats run. headerTaken says that the client's header has its writer.
	mu          sync.Mutex
	headerTaken bool
	heartbeat   heartbeat

	// raced says that targets were asked for, and sent counts the attempts that went to one.
	raced bool
	sent  atomic.Int32
	// degraded lists the steps applied.
	degraded []string
	// passedOver has, for a request that failed, the reason of each target that could not take it.
	passedOver []string

	// status is 0 until it is settled. After a heartbeat it is the one that the caller would have got.
	// code is its error's, and outcome is set when the proxy itself serves.
	status  int
	code    string
	outcome telemetry.Outcome
}

// sign says how many attempts a response took, and how its request was degraded.
func (r *reply) sign(header http.Header) {
	header[headerAttempts] = []string{strconv.Itoa(int(r.sent.Load()))}
	if len(r.degraded) > 0 {
		header[headerDegraded] = []string{strings.Join(r.degraded, ", ")}
	}
	if len(r.passedOver) > 0 {
		header[headerPassedOver] = r.passedOver
	}
}

// signFrom also says where the response came from.
func (r *reply) signFrom(a *attempt, header http.Header) {
	target := a.client
	if a.translatedTo != "" {
		header[headerTranslated] = []string{a.translatedTo}
	}
	header[headerTarget] = []string{target.Name}
	if target.Region != "" {
		header[headerRegion] = []string{target.Region}
	}
	r.sign(header)
}

// copyHeader is for an attempt that may yet lose.
func (r *reply) copyHeader() http.Header {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.headerTaken {
		return make(http.Header)
	}
	return r.client.Header().Clone()
}

// takeHeader gives the client's header to a winner. It returns nil if the response has begun already.
func (r *reply) takeHeader() http.Header {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.headerTaken {
		return nil
	}
	r.headerTaken = true
	return r.client.Header()
}

// begin settles the status, and sends it unless a heartbeat has begun the response.
func (r *reply) begin(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status == 0 && !r.heartbeat.opened {
		r.client.WriteHeader(status)
	}
	r.status = cmp.Or(r.status, status)
}

func (r *reply) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.write(p)
}

// write needs the lock.
func (r *reply) write(p []byte) (int, error) {
	n, err := r.client.Write(p)
	r.heartbeat.note(p)
	return n, err
}

func (r *reply) flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return http.NewResponseController(r.client).Flush()
}

// send gives a whole response. The header adds to what is set already, unless a heartbeat has sent that.
func (r *reply) send(status int, header http.Header, body []byte) {
	r.stopHeartbeats()
	if !r.heartbeat.opened {
		own := r.client.Header()
		own.Set("Content-Type", "application/json")
		maps.Copy(own, header)
		own.Set("X-Content-Type-Options", "nosniff")
	} else if status != http.StatusOK {
		body = errorEvent(r.api, status, body)
	}
	r.begin(status)
	_, _ = r.Write(body) // a client that has left needs no answer
}

// degrade notes the steps that apply from now on.
func (r *reply) degrade(steps ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.degraded = steps
}

// addDegraded notes a step that only the winning attempt took.
func (r *reply) addDegraded(step string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Contains(r.degraded, step) {
		r.degraded = append(slices.Clip(r.degraded), step)
	}
}

// serve gives the degraded service that the proxy itself can give.
func (r *reply) serve(step degrade.Kind, outcome telemetry.Outcome, status int, header http.Header, body []byte) {
	r.degrade(string(step))
	r.outcome = outcome
	r.sign(header)
	r.send(status, header, body)
}

func (r *reply) problem(problem *wire.Problem) {
	header := make(http.Header)
	if r.raced {
		r.sign(header)
	}
	if problem.Status == http.StatusUnauthorized {
		header.Set("Www-Authenticate", "Bearer")
	}
	setRetryAfter(header, problem.Status, problem.RetryAfter)
	if problem.Lasting {
		header.Set("X-Should-Retry", "false")
	}
	r.code = problem.Code
	r.send(problem.Status, header, r.api.ErrorBody(problem))
}

// wrongMethod sets the header that goes with the problem.
func (r *reply) wrongMethod(allowed []string) *wire.Problem {
	r.client.Header().Set("Allow", strings.Join(allowed, ", "))
	return wire.NewProblem(http.StatusMethodNotAllowed, "method_not_allowed", "Use %s on this path.", strings.Join(allowed, " or "))
}

func setRetryAfter(header http.Header, status int, wait time.Duration) {
	if wait > 0 || status == http.StatusTooManyRequests || status == http.StatusServiceUnavailable {
		header.Set("Retry-After", strconv.Itoa(max(1, int(math.Ceil(wait.Seconds())))))
	}
}

package pipeline

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/translate"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// translatability judges one request for any number of targets. It reads the body once, and only if it is asked.
type translatability struct {
	request *wire.Request
	source  *translate.Source
}

// objection says why the request cannot be translated for a target, or is empty.
func (t *translatability) objection(target translate.Target) string {
	if t.request.API.Auxiliary {
		return "it speaks " + target.API.Name + ", which lacks this route"
	}
	if t.source == nil {
		t.source = translate.Open(t.request)
	}
	if _, obstacle := t.source.Check(target); obstacle != nil {
		return "it speaks " + target.API.Name + ", where " + obstacle.Error()
	}
	return ""
}

func (t *translatability) release() {
	if t.source != nil {
		t.source.Release()
	}
}

// resumeFields are what a continuation adds in the caller's API. The translation has its own way to say so.
var resumeFields = []string{wire.ResumeContinue, "add_generation_prompt"}

// translate puts a call in the API that its target speaks.
// The translation is a copy, so the caller's body is given back.
func (a *attempt) translate(call *upstream.Call, target translate.Target) *upstream.Failure {
	c := a.contest
	target.Model, a.translatedTo = a.ticket.Model(), target.API.Name
	if c.broken != nil {
		// The seam checks that a target which may not continue has done so.
		target.Resuming, target.ContinueFinal = true, !target.Prefill
		target.Ignore = slices.Concat(target.Ignore, resumeFields)
	}
	unfit := func(reason string) *upstream.Failure {
		return upstream.Unfit("Target " + a.client.Name + " cannot take this request: " + reason)
	}
	defer call.BodyLease.Close()
	source := translate.Open(call.Request)
	defer source.Release()
	// The policy gate has judged the request, but not as the ladder or a continuation has changed it.
	size, obstacle := source.Check(target)
	if obstacle != nil {
		return unfit("it speaks " + target.API.Name + ", where " + obstacle.Error())
	}
	copied := c.payload.accountBeside(c.Gateway)
	if !copied.Need(size) {
		return upstream.NoMemory()
	}
	request, problem := wire.ReadRequest(target.API, source.Write(make([]byte, 0, size), target))
	if problem != nil {
		copied.Release()
		return unfit(problem.Message)
	}
	if feature := a.client.Provider.Lacks(&provider.Uses{Request: request}); feature != "" {
		copied.Release()
		return unfit("it lacks " + feature)
	}
	call.Request, call.BodyLease, call.Query = request, copyLease{copied}, ""
	call.Translation = source.NewAnswer(target, strings.ToLower(rand.Text()), time.Now())
	for name := range call.Header {
		// These name versions and betas of the caller's API.
		if strings.HasPrefix(name, "Anthropic-") || strings.HasPrefix(name, "Openai-") {
			delete(call.Header, name)
		}
	}
	return nil
}

// copyLease gives back the memory of a translated body.
type copyLease struct{ account *memory.Account }

func (l copyLease) Close() error {
	l.account.Release()
	return nil
}

// estimateCount answers count_tokens where no native target has, if the
// model's requests may be translated. It reports whether it did.
func (c *contest) estimateCount(last admission.Step) bool {
	api := c.request.API
	if last.Action != admission.Exhausted || api.Name != wire.Messages.Name || !api.Auxiliary {
		return false
	}
	if best := c.attempts.mostTelling(); best != nil && (best.failure.Cause == wire.Rejected || best.failure.CallersOwn) {
		return false
	}
	if !c.anyEndpoint(func(e *config.Endpoint) bool {
		_, translated := e.Translated(c.request.Model, api)
		return translated
	}) {
		return false
	}
	header := http.Header{headerEstimated: {"input_tokens"}}
	c.reply.sign(header)
	c.reply.outcome = telemetry.Replied
	c.reply.send(http.StatusOK, header, fmt.Appendf(nil, `{"input_tokens":%d,"estimated":true}`, cmp.Or(c.request.PromptTokens, 1)))
	return true
}

func (g *Gateway) anyEndpoint(holds func(*config.Endpoint) bool) bool {
	for _, endpoint := range g.Config.Endpoints {
		if holds(endpoint) {
			return true
		}
	}
	return false
}

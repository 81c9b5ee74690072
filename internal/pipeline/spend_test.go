package pipeline_test

import (
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

const (
	// dear makes a token of fresh input cost 1, of output 10, of a cache read 0.10 and of a cache write 2.
	dear = "model m {\nprice 1000000 10000000 100000 2000000\n}"
	// byOutput makes a token of output cost 1.
	byOutput = "model m {\nprice 0 1000000\n}"
	gratis   = "model m {\nprice 0 0\n}"

	usageChunk = `data: {"choices":[],"usage":{"prompt_tokens":30,"completion_tokens":5,"prompt_tokens_details":{"cached_tokens":20}}}` + "\n\n"
	fiveTokens = `{"model":"m","stream":true,"max_tokens":5,"messages":[{"role":"user","content":"hi"}]}`
)

func billedStream(text string) string {
	return roleChunk + delta(text) + finishChunk + usageChunk + doneChunk
}

// spent waits for a figure of the status report's spend, since a response may end before its request is settled.
func (p *proxy) spent(path, want string) {
	p.t.Helper()
	var got string
	defer func() {
		if got != want {
			p.t.Logf("the spend is %s", gjson.Get(p.status().body, "spend"))
		}
	}()
	eventually(p.t, path+" is "+want, func() bool {
		got = gjson.Get(p.status().body, "spend."+path).String()
		return got == want
	})
}

// clearOfMidnight keeps a test's limits from renewing in the middle of it.
func clearOfMidnight() {
	const day = 24 * time.Hour
	if left := time.Until(time.Now().Truncate(day).Add(day)); left < giveUp {
		time.Sleep(left)
	}
}

func TestUsageIsAskedForPricedAndShownOnlyOnRequest(t *testing.T) {
	clearOfMidnight()
	a := newTarget(t, streams(billedStream("a")))
	p := startSite(t, "metrics /metrics\nllm_proxy", noProbes+a.block("a", dear)+tenantBlock("payer"))
	got := p.chat(as("payer")...).from("a", 1).is(wholeStream("a"))
	if sent := a.seen()[0].body; !gjson.Get(sent, "stream_options.include_usage").Bool() {
		t.Errorf("the target was sent %s", sent)
	}
	p.spent("tenants.0.day", "62.00")
	eventually(t, "the cost is counted", func() bool {
		return p.metric(`caddy_llm_failover_cost_total{estimated="false",purpose="answer",target="a",tenant="payer"}`) == 62
	})
	p.ask(http.MethodGet, "/llm_failover/requests/"+got.header.Get("LLM-Request-Id"), "").
		holds("cost", "62.00").holds("attempts.0.cache_read_tokens", "20").holds("attempts.0.estimated", "")

	p.post(chatPath, `{"model":"m","stream":true,"stream_options":{"include_usage":true}}`, as("payer")...).is(billedStream("a"))
	p.spent("targets.0.[day,estimated]", `["124.00","0.00"]`)
}

func TestWhatATargetDoesNotReportIsEstimatedAndMarked(t *testing.T) {
	clearOfMidnight()
	a := newTarget(t, streams(wholeStream("a")))
	p := startProxy(t, a.block("a", byOutput, "lacks field:stream_options", "apis chat responses"))
	p.chat().from("a", 1)
	if sent := a.seen()[0].body; sent != streamBody {
		t.Errorf("the target was sent %s", sent)
	}
	p.spent("targets.0.[day,estimated]", `["1.00","1.00"]`)

	a.set(answers(200, `{"choices":[{"message":{"content":"a"}}]}`))
	p.post(chatPath, plainBody).from("a", 1)
	p.spent("targets.0.estimated", "12.00")

	a.set(answers(200, `{"id":"resp_1","object":"response","status":"queued","output":[]}`))
	p.post("/v1/responses", `{"model":"m","input":"hi","background":true,"max_output_tokens":100}`).from("a", 1)
	p.spent("targets.0.estimated", "112.00")

	a.set(answers(200, `{"id":"resp_1","object":"response","status":"completed","usage":{"input_tokens":9,"output_tokens":90}}`))
	p.do(http.MethodGet, "/v1/responses/resp_1", nil).from("a", 1)
	p.spent("targets.0.day", "112.00")
}

func TestATenantPaysForItsAnswerAndNotForOurBackup(t *testing.T) {
	clearOfMidnight()
	a, b := newTarget(t, streamsThenHangs(roleChunk)), newTarget(t, streams(billedStream("b")))
	p := startProxy(t, a.block("a", dear), b.block("b", dear, "tier 1"), classBlock("default", "ttft p95 1s"), tenantBlock("acme"))
	got := p.chat(as("acme")...).from("b", 2)
	// The lost attempt is charged its prompt, estimated from 71 bytes.
	p.spent("targets.#.purposes.[answer,backup]", `[["0.00","17.00"],["62.00","0.00"]]`)
	p.spent("tenants.0.day", "62.00")
	p.ask(http.MethodGet, "/llm_failover/requests/"+got.header.Get("LLM-Request-Id"), "").holds("extra_cost", "17.00")
}

func TestATenantPaysOnePromptForAnAnswerThatWasContinued(t *testing.T) {
	clearOfMidnight()
	a, b := newTarget(t, streams(roleChunk+delta("Once upon a time there"))), newTarget(t, streams(billedStream(" lived a king who had three daughters.")))
	p := startProxy(t, a.block("a", dear, "provider vllm"), b.block("b", dear, "provider vllm", "tier 1"), tenantBlock("acme"))
	if got := p.chat(as("acme")...); !strings.HasSuffix(got.body, doneChunk) || strings.Contains(got.body, "usage") {
		t.Fatalf("the stream is %s", got.body)
	}
	p.spent("targets.#.purposes.[answer,repeat]", `[["27.00","0.00"],["0.00","62.00"]]`)
	p.spent("tenants.0.day", "77.00")
}

func TestASpentTargetIsPassedOverAndTheLadderApplies(t *testing.T) {
	clearOfMidnight()
	a, b := newTarget(t, streams(billedStream("a"))), newTarget(t, streams(billedStream("b")))
	app := a.block("a", byOutput, "budget 5 per day", "apis chat messages") + b.block("b", byOutput, "budget 5 per month", "tier 1", "use_on failure")
	p := startProxy(t, app)
	p.chat().from("a", 1)
	p.spent("targets.0.budgets.0.state", "spent")
	p.chat("X-Failover", "none").fails(http.StatusServiceUnavailable, "targets_over_budget")
	p.chat().from("b", 1)
	p.spent("targets.1.budgets.0.left", "0.00")
	if got := p.chat().fails(http.StatusServiceUnavailable, "targets_over_budget"); got.header.Get("Retry-After") == "" {
		t.Error("there is no Retry-After")
	}
	p.status().holds("lineups.0.targets.0.verdicts.0.code", "budget")
	eventually(t, "the log tells of it", func() bool { return strings.Contains(p.log(), "its budget of 5.00 per month is spent until") })

	p.reload("llm_proxy", app, classBlock("default", ladder(`reply "Later."`)))
	p.chat().has("LLM-Degraded", "reply")
	wantRequests(t, a, 1)
	wantRequests(t, b, 1)
	a.set(answers(200, `{"input_tokens":3}`))
	p.post("/v1/messages/count_tokens", plainBody).from("a", 1)
}

func TestABurstCannotOvershootABudget(t *testing.T) {
	clearOfMidnight()
	const burst, fit = 20, 3
	finish, refused := make(chan struct{}), make(chan struct{}, burst)
	a := newTarget(t, func(w http.ResponseWriter, _ *http.Request) {
		<-finish
		send(w, billedStream("a"))
	})
	p := startProxy(t, a.block("a", byOutput, "budget 12 per day"))
	var callers sync.WaitGroup
	for range burst {
		callers.Go(func() {
			if p.post(chatPath, fiveTokens).status != http.StatusOK {
				refused <- struct{}{}
			}
		})
	}
	for range burst - fit {
		await(t, refused, "a refusal")
	}
	close(finish)
	callers.Wait()
	wantRequests(t, a, fit)
	p.spent("targets.0.budgets.0.[spent,reserved]", `["15.00","0.00"]`)
}

// posts counts the requests that ran a model, and not those that kept a connection warm.
func (s *target) posts() (count int) {
	for _, request := range s.seen() {
		if request.Method == http.MethodPost {
			count++
		}
	}
	return count
}

func TestProbesArePaidForAndStopAtTheBudget(t *testing.T) {
	clearOfMidnight()
	a, free := newTarget(t, streams(billedStream("a"))), newTarget(t, streams(billedStream("free")))
	often := "probe {\nwhen always\ninterval 20ms\n}"
	p := startProxy(t, a.block("a", byOutput, "budget 10 per day", often), free.block("free", often))
	p.spent("targets.0.purposes.probe", "10.00")
	before := free.posts()
	eventually(t, "the other target is probed on", func() bool { return free.posts() > before+5 })
	if got := a.posts(); got != 2 {
		t.Errorf("the target got %d probes, want 2", got)
	}
}

func TestATenantsLimitsGive429InItsOwnAPI(t *testing.T) {
	clearOfMidnight()
	a := newTarget(t, streams(billedStream("a")))
	p := startProxy(t, a.block("a", byOutput, "apis chat messages"),
		tenantBlock("busy", "rate_limit 1 request per day", "rate_limit 1000 tokens per day"), tenantBlock("poor", "budget 5 per day"), tenantBlock("quiet"))
	p.chat(as("busy")...).from("a", 1)
	p.spent("tenants.0.rate_limits.#.used", "[1,35]")
	p.chat(as("busy")...).fails(http.StatusTooManyRequests, "rate_limit_exceeded").
		has("X-Ratelimit-Limit-Requests", "1").has("X-Ratelimit-Remaining-Requests", "0").has("X-Ratelimit-Remaining-Tokens", "965")
	p.post("/v1/messages", streamBody, as("busy")...).fails(http.StatusTooManyRequests, "rate_limit_exceeded").
		holds("error.type", "rate_limit_error").has("Anthropic-Ratelimit-Requests-Remaining", "0")

	p.chat(as("poor")...).from("a", 1)
	p.spent("tenants.1.budgets.0.state", "spent")
	got := p.post(chatPath, "not read", as("poor")...).fails(http.StatusTooManyRequests, "budget_exceeded").has("X-Should-Retry", "false")
	p.ask(http.MethodGet, "/llm_failover/requests/"+got.header.Get("LLM-Request-Id"), "").holds("outcome", "refused")
	p.chat(as("quiet")...).from("a", 1)
	wantRequests(t, a, 3)
}

func TestOneTenantsFloodTakesNoSlotFromAnother(t *testing.T) {
	clearOfMidnight()
	a := newTarget(t, streamsThenHangs(roleChunk+delta("a")))
	p := startProxy(t, a.block("a", "capacity 3"), tenantBlock("flood", "rate_limit 2 requests per day"), tenantBlock("quiet"))
	open := func(tenant string) int {
		response, err := p.open(t.Context(), http.MethodPost, chatPath, strings.NewReader(streamBody), as(tenant)...)
		if err != nil {
			t.Fatal(err)
		}
		if t.Cleanup(func() { _ = response.Body.Close() }); response.StatusCode != http.StatusOK {
			_, _ = io.Copy(io.Discard, response.Body)
		}
		return response.StatusCode
	}
	for n := range 50 {
		if got := open("flood"); (got == http.StatusTooManyRequests) != (n >= 2) {
			t.Fatalf("request %d got %d", n, got)
		}
	}
	if got := open("quiet"); got != http.StatusOK {
		t.Errorf("the other tenant got %d", got)
	}
}

func TestAJobWaitsForItsTenantsBudgetAndIsPaidFor(t *testing.T) {
	clearOfMidnight()
	a := newTarget(t, answers(200, `{"choices":[{"message":{"content":"a"}}],"usage":{"prompt_tokens":1,"completion_tokens":5}}`))
	app := a.block("a", byOutput) + asyncClass + "\njobs {\nworkers 1\n}\n"
	p := startProxy(t, app, tenantBlock("acme", "budget 5 per day"))
	p.ask(http.MethodPost, "/llm_failover/targets/a/drain", "")
	for range 2 {
		p.post(chatPath, plainBody, as("acme", "Prefer", "respond-async")...).holds("status", "queued")
	}
	p.ask(http.MethodDelete, "/llm_failover/targets/a/drain", "")
	eventually(t, "a job has run", func() bool { return gjson.Get(p.status().body, "jobs.finished.completed").Int() == 1 })
	eventually(t, "the budget's end is made known", func() bool { return strings.Contains(p.log(), "budget_spent") })
	wantRequests(t, a, 1)
	p.reload("llm_proxy", app, tenantBlock("acme", "budget 50 per day"))
	p.spent("[targets.0.purposes.job,tenants.0.purposes.job]", `["10.00","10.00"]`)
}

func TestSpendOutlastsARestart(t *testing.T) {
	clearOfMidnight()
	for kind, keep := range map[string]func(*testing.T) keptStore{"file": keptFile, "redis": keptRedis} {
		t.Run(kind, func(t *testing.T) {
			a, b := newTarget(t, streams(billedStream("a"))), newTarget(t, streams(billedStream("b")))
			app := []string{keep(t).option, a.block("a", byOutput, "budget 5 per day"), b.block("b", gratis, "tier 1"), tenantBlock("acme", "rate_limit 2 requests per day")}
			t.Run("before", func(t *testing.T) {
				p := startProxy(t, app...)
				p.chat(as("acme")...).from("a", 1)
				p.spent("tenants.0.day", "5.00")
			})
			p := startProxy(t, app...)
			p.chat(as("acme")...).from("b", 1)
			p.chat(as("acme")...).fails(http.StatusTooManyRequests, "rate_limit_exceeded")
		})
	}
}

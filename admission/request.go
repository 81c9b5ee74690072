package admission

import "time"

// Requirement admits only targets whose label, or "region", has one of the values.
type Requirement struct {
	Key    string
	Values []string
}

// Request is what admission needs to know of a call.
type Request struct {
	Class, Model string
	// API is empty for a route that every target speaks.
	API    string
	Stream bool
	// Untimed marks a call whose duration says nothing about the target.
	Untimed bool
	// PromptTokens is an estimate. MaxOutput is 0 when the caller set no limit.
	PromptTokens, MaxOutput int
	// Answers counts the texts asked for. Free marks a call that costs nothing, which no budget stops.
	Answers int
	Free    bool
	// Conversation keeps turns together, for the target's prompt cache.
	Conversation uint64
	// SameRegion keeps the request in the local region. NoFailover keeps it on one of the best-placed targets.
	SameRegion, NoFailover bool
	Requirements           []Requirement
	// Only, unless nil, lists the targets that hold the state which the request names.
	Only []string
	// Unfit gives, by target, the reason for which it cannot take this request.
	Unfit map[string]string
	// Credential is a hash of the caller's own key, or 0 without one.
	Credential uint64
	// Caller is a hash of who sent the request, or 0 where callers cannot be told apart.
	Caller uint64
	// Recourse says that the request can still be served if its race fails, so that it need not wait for a dead target.
	Recourse bool
	// Reduced marks a capped or trimmed request. It proves no objective and
	// teaches no normal times, but its failures and lateness count.
	Reduced bool
	// Background marks a job, which takes only room that live traffic does not
	// need. Its race never waits for room, hedges, relaxes or has a last resort.
	Background bool
	// NoBackup marks a call that runs on at its target when its connection ends. Slowness never sends it twice.
	NoBackup bool
	// Effort is the reasoning effort asked for, if any.
	Effort string
	// ServiceTier is empty for the standard one. Another tier has rate limits of its own.
	ServiceTier string
	// Received starts the objective's clock. A job's clock starts with its race.
	Received time.Time
	// WaitUntil, if set, ends any wait for a slot or a cooldown.
	WaitUntil time.Time
	// Wake, if set, is called when Race.Next has something new to say. It runs
	// under the ledger's lock, so it must only signal.
	Wake func()
}

// Result says how an attempt ended.
type Result string

// The results.
const (
	// Completed is a whole answer.
	Completed Result = "completed"
	// Cancelled is an attempt given up by our side: the client left, or another attempt won.
	Cancelled Result = "cancelled"
	// Rejected is the request's own fault. It says nothing about the target.
	Rejected Result = "rejected"
	// Skipped says that this target cannot take this request, though another may.
	Skipped Result = "skipped"
	// TooLong says that the prompt exceeds the model's context window.
	TooLong Result = "too_long"
	// Empty is an answer with no output. It is a failure only if another target then has some.
	Empty Result = "empty"
	// Failed is any fault of the target that has no result of its own, before or after the first token.
	Failed      Result = "failed"
	TimedOut    Result = "timed_out"
	RateLimited Result = "rate_limited"
	NotServed   Result = "not_served"
	KeyRefused  Result = "key_refused"
	OutOfCredit Result = "out_of_credit"
)

// denies reports whether a result concerns one key or model name, and not the server.
func (r Result) denies() bool {
	return r == RateLimited || r == NotServed || r == KeyRefused || r == OutOfCredit
}

func (r Result) blamesTarget() bool { return r == Failed || r == TimedOut || r.denies() }

// Outcome describes the end of an attempt.
type Outcome struct {
	Result Result
	// Cause names a failure in a word or two, such as "503". It holds no text from the target.
	Cause string
	// Refused says that nothing listened at the target's address.
	Refused bool
	// Unexplained marks a rejection in words that nobody knows.
	Unexplained bool
	// OneReplica marks an answer that broke at one replica alone. The target is not blamed, and may be asked for the rest.
	OneReplica bool
	// RetryAfter is the pause that the target asked for, or 0.
	RetryAfter time.Duration
	// Streaming is the time spent waiting on the target after the first token,
	// and LongestGap the longest such wait. A slow client adds to neither.
	Streaming, LongestGap time.Duration
	OutputTokens          int
}

// Allowance is what a provider says is left of one rate limit.
type Allowance struct {
	// Known is false when the provider did not say.
	Known     bool
	Remaining int
	// Limit is the full allowance and Reset the time until it is full again; each is 0 when unknown.
	Limit int
	Reset time.Duration
}

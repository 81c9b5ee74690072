package drill

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"time"
)

// Outcome is what a client saw of one call. Its times run from when the call
// was due, so that a sender who falls behind hides nothing.
type Outcome struct {
	// FirstToken means something only if Answered. Took runs to the end, of whatever kind.
	FirstToken, Took time.Duration
	// LongestPause is the longest wait, after a token, for the next one or the end.
	LongestPause time.Duration
	// Answered says that a token arrived.
	Answered bool
	// Complete says that exactly the expected text arrived, and its ending.
	Complete bool
	// Garbled says that text was repeated or left out, or that a part was passed off as the whole.
	Garbled bool
	// Region began the answer, going by the id that it put there.
	Region string
	// Target, Attempts and Degraded are the proxy's LLM- headers of those names.
	Target   string
	Attempts int
	Degraded string
}

// Missed reports a late first token or an incomplete answer.
func (o Outcome) Missed(objective time.Duration) bool {
	return !o.Complete || o.FirstToken > objective
}

// wait is how long the client waited for the answer to begin, or to learn that none would.
func (o Outcome) wait() time.Duration {
	if o.Answered {
		return o.FirstToken
	}
	return o.Took
}

// callKind is the API that a call uses, and how.
type callKind int

const (
	streamedChat callKind = iota
	plainChat
	streamedMessages
	embedding
)

var paths = [...]string{
	streamedChat: "/chat/completions", plainChat: "/chat/completions", streamedMessages: "/messages", embedding: "/embeddings",
}

type request struct {
	Model     string    `json:"model"`
	User      string    `json:"user"`
	Stream    bool      `json:"stream,omitempty"`
	MaxTokens int       `json:"max_tokens,omitempty"`
	Messages  []message `json:"messages,omitempty"`
	Input     string    `json:"input,omitempty"`
}

type message struct {
	Role    string  `json:"role"`
	Content []block `json:"content"`
}

type block struct {
	Type      string  `json:"type"`
	Text      string  `json:"text,omitempty"`
	Thinking  *string `json:"thinking,omitempty"`
	Signature string  `json:"signature,omitempty"`
}

func userSays(text string) message { return message{"user", []block{{Type: "text", Text: text}}} }

// userPrefix and a call's number make the tag by which regions recognise it.
const userPrefix = "drill-"

// impossibleLimit is more output than any region accepts.
const impossibleLimit = 1 << 20

func (s *Stage) request(number int, call Call) request {
	kind, prompt := s.incident.calls, call.prompt(s.settings.Seed, number)
	r := request{Model: s.incident.modelOf(number), User: userPrefix + strconv.Itoa(number)}
	if kind == embedding {
		r.Input = prompt
		return r
	}
	r.Stream, r.MaxTokens, r.Messages = kind != plainChat, call.OutputTokens, []message{userSays(prompt)}
	if s.incident.isBad(number) {
		r.MaxTokens = impossibleLimit
	}
	if signature := s.signature.Load(); signature != nil {
		reasoned := message{"assistant", []block{{Type: "thinking", Thinking: new(""), Signature: *signature}, {Type: "text", Text: "Done."}}}
		r.Messages = append(r.Messages, reasoned, userSays("Go on."))
	}
	return r
}

// Send makes one call through the proxy, with no retry. Calls with different
// numbers have different prompts. Every failure is an Outcome.
func (s *Stage) Send(ctx context.Context, number int, call Call, due time.Time) Outcome {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	wait := s.settings.Patience() + s.incident.think
	patience := time.AfterFunc(wait, hangUp)
	defer patience.Stop()
	hop := idleHop{limit: s.incident.idleLimit}
	if hop.limit > 0 {
		hop.timer = time.AfterFunc(hop.limit, hangUp)
		defer hop.timer.Stop()
	}

	resp, err := s.post(ctx, paths[s.incident.calls], s.request(number, call), http.Header{})
	if err != nil {
		return Outcome{Took: time.Since(due)}
	}
	defer func() { _ = resp.Body.Close() }()
	hop.body = resp.Body

	answer := reading{clock: func() time.Duration {
		patience.Reset(wait)
		return time.Since(due)
	}}
	outcome := answer.read(s.incident.calls, &hop, call)
	if answer.signature != "" {
		s.signature.CompareAndSwap(nil, &answer.signature)
	}
	outcome.Complete = outcome.Complete && resp.StatusCode == http.StatusOK
	outcome.Target, outcome.Degraded = resp.Header.Get("LLM-Target"), resp.Header.Get("LLM-Degraded")
	outcome.Attempts, _ = strconv.Atoi(resp.Header.Get("LLM-Attempts")) // 0 from a proxy that does not say
	if s.incident.isBad(number) {
		// The right answer to a bad request is its rejection.
		outcome.Complete = resp.StatusCode == http.StatusBadRequest
		outcome.Answered, outcome.FirstToken = true, outcome.Took
	}
	if outcome.Region == "" {
		outcome.Region = outcome.Target
	}
	return outcome
}

// idleHop stands for a load balancer that drops a connection on which no byte moves for a time.
type idleHop struct {
	body  io.Reader
	limit time.Duration
	timer *time.Timer // nil without a limit
}

func (h *idleHop) Read(p []byte) (int, error) {
	if h.timer != nil {
		h.timer.Reset(h.limit)
	}
	return h.body.Read(p)
}

func (s *Stage) post(ctx context.Context, path string, r request, header http.Header) (*http.Response, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL()+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = header
	req.Header.Set("Content-Type", "application/json")
	return s.client.Do(req)
}

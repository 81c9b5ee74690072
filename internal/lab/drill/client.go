package drill

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

// Outcome is what a client saw of one call.
type Outcome struct {
	// FirstToken runs from when the call was due, so that a sender who falls
	// behind hides nothing. It means something only if Answered.
	FirstToken time.Duration
	// Answered says that a token arrived.
	Answered bool
	// Complete says that exactly the expected text arrived, and its ending.
	Complete bool
	// Region produced the answer, going by the id that it put in the stream.
	Region string
	// Target and Attempts are the proxy's LLM-Target and LLM-Attempts headers.
	Target   string
	Attempts int
}

// Missed reports a late first token or an incomplete answer.
func (o Outcome) Missed(objective time.Duration) bool {
	return !o.Complete || o.FirstToken > objective
}

type chatRequest struct {
	Model     string        `json:"model"`
	User      string        `json:"user"`
	Stream    bool          `json:"stream"`
	MaxTokens int           `json:"max_tokens"`
	Messages  []chatMessage `json:"messages"`
}

type chatMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// userPrefix and a call's number make the tag by which regions recognise it.
const userPrefix = "drill-"

// Send makes one streamed chat call through the proxy, with no retry. Calls
// with different numbers have different prompts. Every failure is an Outcome.
func (s *Stage) Send(ctx context.Context, number int, call Call, due time.Time) Outcome {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	patience := time.AfterFunc(s.settings.Patience(), hangUp)
	defer patience.Stop()

	resp, err := s.post(ctx, chatRequest{
		Model: Model, User: userPrefix + strconv.Itoa(number), Stream: true, MaxTokens: call.OutputTokens,
		Messages: []chatMessage{{"user", call.prompt(s.settings.Seed, number)}},
	}, http.Header{})
	if err != nil {
		return Outcome{}
	}
	defer func() { _ = resp.Body.Close() }()

	outcome := readAnswer(resp.Body, call.OutputTokens, func() time.Duration {
		patience.Reset(s.settings.Patience())
		return time.Since(due)
	})
	outcome.Complete = outcome.Complete && resp.StatusCode == http.StatusOK
	outcome.Target = resp.Header.Get("LLM-Target")
	if attempts, err := strconv.Atoi(resp.Header.Get("LLM-Attempts")); err == nil {
		outcome.Attempts = attempts
	}
	return outcome
}

func (s *Stage) post(ctx context.Context, chat chatRequest, header http.Header) (*http.Response, error) {
	body, err := json.Marshal(chat)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL()+"/chat/completions", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = header
	req.Header.Set("Content-Type", "application/json")
	return s.client.Do(req)
}

// readAnswer reads a chat stream to its end. It calls onToken at each token,
// which returns the time so far.
func readAnswer(stream io.Reader, wantTokens int, onToken func() time.Duration) Outcome {
	var (
		outcome                Outcome
		text                   strings.Builder
		finished, done, failed bool
	)
	lines := bufio.NewScanner(stream)
	for lines.Scan() {
		data, isData := strings.CutPrefix(lines.Text(), "data: ")
		if !isData {
			continue
		}
		if token := gjson.Get(data, "choices.0.delta.content").Str; token != "" {
			text.WriteString(token)
			if elapsed := onToken(); !outcome.Answered {
				outcome.Answered, outcome.FirstToken = true, elapsed
				outcome.Region = sim.RegionOf(gjson.Get(data, "id").Str)
			}
			continue
		}
		finished = finished || gjson.Get(data, "choices.0.finish_reason").Str != ""
		failed = failed || gjson.Get(data, "error").Exists()
		done = done || data == "[DONE]"
	}
	outcome.Complete = lines.Err() == nil && finished && done && !failed && text.String() == sim.Recite(wantTokens)
	return outcome
}

package wire_test

import (
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

var now = time.Date(2025, time.July, 29, 9, 59, 30, 0, time.UTC)

func headerOf(fields map[string]string) http.Header {
	header := http.Header{}
	for name, value := range fields {
		header.Set(name, value)
	}
	return header
}

func TestRetryAfter(t *testing.T) {
	for _, tc := range []struct {
		seconds, milliseconds string
		want                  time.Duration
	}{
		{"", "", 0},
		{"2", "", 2 * time.Second},
		{"0.25", "", 250 * time.Millisecond},
		{"2", "1500", 1500 * time.Millisecond},
		{"2", "soon", 2 * time.Second},
		{"Tue, 29 Jul 2025 09:59:37 GMT", "", 7 * time.Second},
		{"Tue, 29 Jul 2025 09:00:00 GMT", "", 0},
		{"Wed, 30 Jul 2025 09:00:00 GMT", "", time.Minute},
		{"86400", "", time.Minute},
		{"", "1e300", time.Minute},
		{"-5", "", 0},
		{"NaN", "", 0},
		{"soon", "", 0},
	} {
		header := headerOf(map[string]string{"retry-after": tc.seconds, "retry-after-ms": tc.milliseconds})
		if got := wire.RetryAfter(header, now); got != tc.want {
			t.Errorf("%v: got %v, want %v", header, got, tc.want)
		}
	}
}

func left(remaining, limit int, reset time.Duration) wire.Allowance {
	return wire.Allowance{Known: true, Remaining: remaining, Limit: limit, Reset: reset}
}

func TestAllowances(t *testing.T) {
	for _, tc := range []struct {
		remaining, limit, reset string
		want                    wire.Allowance
	}{
		{"9", "10", "12ms", left(9, 10, 12*time.Millisecond)},
		{"0", "10", "6m0s", left(0, 10, 6*time.Minute)},
		{"9", "10", "17.399999999s", left(9, 10, 17399999999)},
		{"9", "-1", "500", left(9, 0, 0)},
		{"-1", "-1", "", wire.Allowance{}},
		{"many", "10", "1s", wire.Allowance{}},
	} {
		header := headerOf(map[string]string{
			"x-ratelimit-remaining-tokens": tc.remaining, "x-ratelimit-limit-tokens": tc.limit, "x-ratelimit-reset-tokens": tc.reset,
		})
		if requests, got := wire.Allowances(header, now); got != tc.want || requests.Known {
			t.Errorf("%v: got tokens %+v and requests %+v, want only tokens %+v", header, got, requests, tc.want)
		}
	}
}

func TestRecordedAllowances(t *testing.T) {
	_, body := recorded(t, "sse/headers.json")
	var responses map[string]map[string]string
	if err := json.Unmarshal(body, &responses); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string][2]wire.Allowance{
		"azure_chat_2024":    {left(118, 0, 0), left(119968, 0, 0)},
		"anthropic_tool_use": {left(3999, 4000, 3*time.Second), left(400000, 400000, 3*time.Second)},
		"openai_chat_text":   {},
	} {
		if requests, tokens := wire.Allowances(headerOf(responses[name]), now); requests != want[0] || tokens != want[1] {
			t.Errorf("%s: got %+v and %+v, want %+v", name, requests, tokens, want)
		}
	}
}

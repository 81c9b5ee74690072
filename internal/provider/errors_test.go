package provider_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

func openAIError(kind, code, message string) string {
	return fmt.Sprintf(`{"error":{"message":%q,"type":%q,"param":null,"code":%q}}`, message, kind, code)
}

func anthropicError(kind, message string) string {
	return fmt.Sprintf(`{"type":"error","error":{"type":%q,"message":%q},"request_id":"r"}`, kind, message)
}

func googleError(code int, status, message string) string {
	return fmt.Sprintf(`{"error":{"code":%d,"message":%q,"status":%q}}`, code, message, status)
}

func read(status int, body string) wire.ProviderError {
	return provider.Generic.ReadError(status, nil, []byte(body), time.Time{})
}

func TestErrorResponses(t *testing.T) {
	const invalid = "invalid_request_error"
	for name, tc := range map[string]struct {
		status int
		body   string
		want   wire.Cause
	}{
		"OpenAI rate limit":        {429, openAIError("tokens", "rate_limit_exceeded", "See your billing page"), wire.RateLimited},
		"Anthropic rate limit":     {429, anthropicError("rate_limit_error", "Slow down"), wire.RateLimited},
		"OpenAI quota":             {429, openAIError("insufficient_quota", "insufficient_quota", ""), wire.OutOfCredit},
		"OpenAI credit":            {429, openAIError("insufficient_quota", "credit_balance_exhausted", ""), wire.OutOfCredit},
		"Anthropic billing":        {402, anthropicError("billing_error", ""), wire.OutOfCredit},
		"Anthropic balance":        {400, anthropicError(invalid, "Your credit balance is too low"), wire.OutOfCredit},
		"Anthropic spend limit":    {429, anthropicError("rate_limit_error", "You have reached your specified API usage limits"), wire.OutOfCredit},
		"OpenRouter credit":        {402, `{"error":{"code":402,"message":"Pay"}}`, wire.OutOfCredit},
		"Anthropic overload":       {529, anthropicError("overloaded_error", "Overloaded"), wire.Overloaded},
		"Groq flex":                {498, openAIError("", "capacity_exceeded", ""), wire.Overloaded},
		"TGI overload":             {429, `{"error":"Model is overloaded","error_type":"overloaded"}`, wire.Overloaded},
		"SGLang queue":             {503, `{"object":"error","message":"The queue is full","code":503}`, wire.Overloaded},
		"OpenRouter timeout":       {408, `{"error":{"code":408,"message":"Timed out"}}`, wire.ServerError},
		"OpenRouter model down":    {502, `{"error":{"code":502,"message":"Down"}}`, wire.ServerError},
		"OpenRouter moderation":    {403, `{"error":{"code":403,"message":"Your input was flagged"}}`, wire.Rejected},
		"wrong key":                {401, openAIError(invalid, "invalid_api_key", ""), wire.BadKey},
		"no permission":            {403, anthropicError("permission_error", "Your API key may not do this"), wire.BadKey},
		"a closed feature":         {403, anthropicError("permission_error", "This beta is not open to you"), wire.Refused},
		"a firewall's page":        {403, "<html>blocked</html>", wire.Refused},
		"no provider for a tool":   {404, `{"error":{"code":404,"message":"No endpoints found that support tool use"}}`, wire.Unsupported},
		"above the token limit":    {429, openAIError("tokens", "rate_limit_exceeded", "Request too large for m"), wire.TooLarge},
		"unknown model":            {404, openAIError(invalid, "model_not_found", ""), wire.NotServed},
		"the same on Responses":    {400, openAIError(invalid, "model_not_found", ""), wire.NotServed},
		"model closed to the key":  {403, openAIError(invalid, "model_not_found", ""), wire.NotServed},
		"Azure deployment":         {404, `{"error":{"code":"DeploymentNotFound","message":"None"}}`, wire.NotServed},
		"Anthropic unknown model":  {404, anthropicError("not_found_error", "model: m"), wire.NotServed},
		"unknown route":            {404, `{"detail":"Not Found"}`, wire.NotServed},
		"unknown file":             {404, anthropicError("not_found_error", "File not found: file_1"), wire.Rejected},
		"unknown earlier response": {404, openAIError(invalid, "", "Previous response with id 'r' not found"), wire.Rejected},
		"OpenAI context":           {400, openAIError(invalid, "context_length_exceeded", ""), wire.ContextTooLong},
		"Anthropic context":        {400, anthropicError(invalid, "prompt is too long: 9 tokens > 8 maximum"), wire.ContextTooLong},
		"vLLM context":             {400, `{"object":"error","message":"This model's maximum context length is 8 tokens","code":400}`, wire.ContextTooLong},
		"TGI context":              {422, "{\"error\":\"Input validation error: `inputs` must have less than 8 tokens\"}", wire.ContextTooLong},
		"TGI generation":           {424, `{"error":"Request failed during generation","error_type":"generation"}`, wire.ServerError},
		"body too large":           {413, anthropicError("request_too_large", ""), wire.TooLarge},
		"content filter":           {400, openAIError("", "content_filter", ""), wire.Rejected},
		"prompt quoted":            {400, openAIError(invalid, "", "Bad value: 'insufficient_quota, your credit balance'"), wire.Rejected},
		"gateway page":             {502, `<html>Bad Gateway</html>`, wire.ServerError},
		"no body":                  {500, ``, wire.ServerError},
		"Groq spend limit":         {400, openAIError(invalid, "blocked_api_access", ""), wire.OutOfCredit},
		"Groq restriction":         {400, openAIError(invalid, "organization_restricted", ""), wire.BadKey},
		"Groq model terms":         {400, openAIError(invalid, "model_terms_required", ""), wire.NotServed},
		"disabled organisation":    {400, anthropicError(invalid, "This organization has been disabled."), wire.BadKey},
		"Anthropic tier cap":       {429, anthropicError("rate_limit_error", "You have reached your API usage limits: ..."), wire.OutOfCredit},
		"OpenAI closed country":    {403, openAIError(invalid, "unsupported_country_region_territory", ""), wire.BadKey},
		"flagged account":          {403, openAIError("access_terminated", "", "Your account was flagged"), wire.BadKey},
		"Azure firewall":           {403, `{"error":{"code":"403","message":"Access denied due to Virtual Network/Firewall rules."}}`, wire.BadKey},
		"Azure retired model":      {410, `{"error":{"message":"Deprecated"}}`, wire.NotServed},
		"Google key":               {400, `[{"error":{"code":400,"status":"INVALID_ARGUMENT","details":[{"@type":"x"},{"reason":"API_KEY_INVALID"}]}}]`, wire.BadKey},
		"Google location":          {400, googleError(400, "FAILED_PRECONDITION", "User location is not supported"), wire.Refused},
		"Gemini minute":            {429, googleError(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota, please check"), wire.RateLimited},
		"Gemini prepayment":        {429, googleError(429, "RESOURCE_EXHAUSTED", "Your prepayment credits are depleted."), wire.OutOfCredit},
		"Gemini context":           {400, googleError(400, "INVALID_ARGUMENT", "The input token count (9) exceeds the maximum number of tokens allowed (8)."), wire.ContextTooLong},
		"Vertex context":           {413, anthropicError(invalid, "Prompt is too long"), wire.ContextTooLong},
		"Bedrock model":            {400, `{"message":"The provided model identifier is invalid."}`, wire.NotServed},
		"SGLang context":           {400, `{"object":"error","message":"Input length (5000 tokens) exceeds the maximum allowed length (4090 tokens)."}`, wire.ContextTooLong},
		"vLLM no room for output":  {400, `{"object":"error","message":"max_tokens must be at least 1, got -186."}`, wire.ContextTooLong},
		"vLLM without a parser":    {400, openAIError("BadRequestError", "", `"auto" tool choice requires --enable-auto-tool-choice`), wire.Unsupported},
		"Ollama context":           {500, `{"error":"the input length exceeds the context length"}`, wire.ContextTooLong},
		"llama.cpp without jinja":  {500, openAIError("server_error", "", "tools param requires --jinja flag"), wire.Unsupported},
		"OpenRouter dear request":  {402, `{"error":{"code":402,"message":"This request requires more credits, or fewer max_tokens."}}`, wire.TooLarge},
		"behind OpenRouter":        {400, `{"error":{"message":"Provider returned error","metadata":{"raw":"{\"message\":\"prompt is too long\"}"}}}`, wire.ContextTooLong},
		"Anthropic signature":      {400, anthropicError(invalid, "messages.1.content.0: Invalid `signature` in `thinking` block"), wire.ReasoningRefused},
		"OpenAI ciphertext":        {400, openAIError(invalid, "invalid_encrypted_content", ""), wire.ReasoningRefused},
		"Gemini signature":         {400, googleError(400, "INVALID_ARGUMENT", "Corrupted thought signature."), wire.ReasoningRefused},
		"a field named to deceive": {400, anthropicError(invalid, "your credit balance: Extra inputs are not permitted"), wire.Rejected},
		"headers too large":        {431, ``, wire.TooLarge},
		"blocked by law":           {451, `<html>no</html>`, wire.Refused},
		"content blocked by law":   {451, openAIError("", "content_filter", ""), wire.Rejected},
		"redirect":                 {302, ``, wire.BadResponse},
	} {
		if got := read(tc.status, tc.body); got.Cause != tc.want || got.Status != tc.status {
			t.Errorf("%s: got %+v, want %s with status %d", name, got, tc.want, tc.status)
		}
	}
}

func TestErrorsInsideA200(t *testing.T) {
	for body, want := range map[string]wire.ProviderError{
		anthropicError("overloaded_error", "m"):                                      {Cause: wire.Overloaded, Status: 529, Code: "overloaded_error", Message: "m"},
		anthropicError("api_error", "m"):                                             {Cause: wire.ServerError, Status: 502, Code: "api_error", Message: "m"},
		openAIError("invalid_request_error", "context_length_exceeded", "m"):         {Cause: wire.ContextTooLong, Status: 400, Code: "context_length_exceeded", Message: "m"},
		`{"type":"error","code":"rate_limit_exceeded","message":"m"}`:                {Cause: wire.RateLimited, Status: 429, Code: "rate_limit_exceeded", Message: "m"},
		`{"response":{"error":{"code":"server_error","message":"m"}}}`:               {Cause: wire.ServerError, Status: 502, Code: "server_error", Message: "m"},
		`{"error":{"code":"429","message":"m"}}`:                                     {Cause: wire.RateLimited, Status: 429, Code: "429", Message: "m"},
		`{"error":{"message":"m","http_status_code":422}}`:                           {Cause: wire.ServerError, Status: 502, Code: "", Message: "m"},
		`{"choices":[{"finish_reason":"error","error":{"code":503,"message":"m"}}]}`: {Cause: wire.Overloaded, Status: 503, Code: "", Message: "m"},
		`{"x_groq":{"error":"m"}}`:                                                   {Cause: wire.ServerError, Status: 502, Code: "", Message: "m"},
	} {
		if got := read(200, body); got != want {
			t.Errorf("%s: got %+v, want %+v", body, got, want)
		}
	}
}

func TestARejectionInUnknownWordsIsToldApart(t *testing.T) {
	for body, unexplained := range map[string]bool{
		``:                true,
		`<html>no</html>`: true,
		anthropicError("invalid_request_error", "Something new"):                true,
		`{"error":{"message":"Something new","param":"model"}}`:                 true,
		`{"error":{"message":"Something new","param":"messages[0].role"}}`:      false,
		`{"detail":[{"loc":["body","messages"],"msg":"missing"}]}`:              false,
		anthropicError("invalid_request_error", "messages.0.content: is empty"): false,
		openAIError("invalid_request_error", "content_filter", "Something new"): false,
		`{"error":"Input validation error: top_p","error_type":"validation"}`:   false,
	} {
		if got := read(400, body); got.Cause != wire.Rejected || got.Unexplained != unexplained {
			t.Errorf("%s: got %+v, want a rejection with Unexplained %t", body, got, unexplained)
		}
	}
}

func TestAPauseIsReadFromTheHeaderOrTheBody(t *testing.T) {
	const inBody = `{"error":{"code":429,"message":"You exceeded your current quota","details":[{"@type":"Help"},{"retryDelay":%q}]}}`
	for _, tc := range []struct {
		status        int
		header, delay string
		want          time.Duration
	}{
		{429, "", "2s", 2 * time.Second},
		{429, "", "86400s", wire.MaxRetryAfter},
		{429, "7", "2s", 7 * time.Second},
		{200, "7", "1.5s", 1500 * time.Millisecond},
	} {
		got := provider.Generic.ReadError(tc.status, http.Header{"Retry-After": {tc.header}}, fmt.Appendf(nil, inBody, tc.delay), time.Time{})
		if got.Cause != wire.RateLimited || got.RetryAfter != tc.want {
			t.Errorf("%+v: got %+v", tc, got)
		}
	}
}

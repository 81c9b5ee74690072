package provider

import (
	"net/http"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// wording is one way in which a provider says what went wrong. All text is in lower case.
//
// A message may quote the request. So a cause that counts against the target is
// matched by name or by how the message opens, and never by what it holds anywhere.
type wording struct {
	cause wire.Cause
	// names are parts of the error's code, type, status or reason.
	names []string
	// opens are beginnings of the message, and holds are parts of it.
	opens, holds []string
	// alsoOn is a status, besides those of a rejection, with which these words come.
	alsoOn int
}

type list = []string

// wordings apply to every target, since a gateway passes on the words of whatever stands behind it.
//
// "Reports" are errors quoted in public issues and code. "Bifrost" is the captured
// responses in the tests of github.com/maximhq/bifrost's failure classifier.
var wordings = []wording{
	// OpenAI. Sources: ResponseErrorCode in openai-go v3, recorded responses, Bifrost, reports.
	{cause: wire.Rejected, names: list{
		"invalid_prompt", "bio_policy", "policy_violation", "content_policy", "content_filter", "moderation", "data_residency_mismatch",
		"invalid_image", "invalid_base64_image", "image_too_", "image_parse_error", "image_file_", "unsupported_image", "empty_image_file", "failed_to_download_image",
		"invalid_value", "invalid_type", "missing_required_parameter", "unknown_parameter", "unsupported_parameter", "unsupported_value",
	}},
	{cause: wire.Rejected, opens: list{"previous response", "item with id", "conversation with id", "no such file", "vector store"}},
	{cause: wire.ReasoningRefused, names: list{"invalid_encrypted_content"}, holds: list{"encrypted content could not be"}},
	{cause: wire.ContextTooLong, names: list{"context_length_exceeded"}, holds: list{"maximum context length", "context window", "input tokens exceed the configured limit"}},
	{cause: wire.TooLarge, opens: list{"request too large"}, alsoOn: http.StatusTooManyRequests}, // above a whole minute's tokens
	{cause: wire.NotServed, names: list{"model_not_found"}, opens: list{"invalid url ("}},
	{
		cause: wire.OutOfCredit, names: list{"insufficient_quota", "billing", "credit_balance", "spend_limit"},
		opens: list{"you exceeded your current quota", "your account is not active"}, alsoOn: http.StatusTooManyRequests,
	},
	{cause: wire.BadKey, names: list{"invalid_api_key", "access_terminated", "unsupported_country"}, alsoOn: http.StatusTooManyRequests},

	// Azure OpenAI. Sources: recorded responses, Bifrost.
	{cause: wire.Unsupported, names: list{"operationnotsupported"}},
	{cause: wire.NotServed, names: list{"deploymentnotfound", "servicemodeldeprecat"}},
	{cause: wire.BadKey, opens: list{"access denied due to", "your resource has been temporarily blocked"}},

	// Anthropic. Sources: platform.claude.com/docs/en/api/errors, Bifrost, reports.
	{
		cause: wire.Rejected,
		opens: list{"messages.", "messages:", "system.", "system:", "tools.", "tool_choice", "max_tokens:", "temperature:", "output_config.", `"thinking.type.`, "file not found:"},
		holds: list{"extra inputs are not permitted", "field required", "does not support assistant message prefill", "adaptive thinking is not supported", "does not support tool types"},
	},
	{cause: wire.ReasoningRefused, holds: list{
		"invalid `signature` in `thinking`", "invalid signature in thinking", "in `redacted_thinking` block",
		"`redacted_thinking` blocks in the latest assistant message cannot be modified", "thinking.signature: field required",
	}},
	{cause: wire.ContextTooLong, holds: list{"prompt is too long", "`max_tokens` exceed context limit"}},
	{cause: wire.OutOfCredit, opens: list{"your credit balance", "you have reached your specified", "you have reached your api usage limits"}, alsoOn: http.StatusTooManyRequests},
	{cause: wire.BadKey, names: list{"organization_on_hold"}, opens: list{"this organization has been disabled", "your organization has been disabled", "your api key"}},

	// Groq. Sources: Bifrost, reports.
	{cause: wire.ContextTooLong, holds: list{"reduce the length of the messages"}},
	{cause: wire.NotServed, names: list{"model_decommissioned", "model_terms_required", "model_permission_blocked"}},
	{cause: wire.Overloaded, names: list{"capacity_exceeded"}},
	{cause: wire.OutOfCredit, names: list{"blocked_api_access"}},
	{cause: wire.BadKey, names: list{"organization_restricted"}},

	// OpenRouter. Sources: openrouter.ai/docs/api-reference/errors, Bifrost, reports.
	{cause: wire.Rejected, opens: list{"request blocked:"}, holds: list{"requires moderation", "input was flagged"}},
	// The balance does not cover this request, though it may cover smaller ones.
	{cause: wire.TooLarge, names: list{"weight_exceeds_budget"}, opens: list{"this request requires more credits", "prompt tokens limit exceeded"}},
	{cause: wire.Unsupported, opens: list{"no endpoints found that"}, holds: list{"is not a valid model id"}},
	{cause: wire.NotServed, opens: list{"no endpoints found for"}},
	{cause: wire.RateLimited, names: list{"in_flight_budget"}},
	{cause: wire.OutOfCredit, opens: list{"insufficient credits", "key limit exceeded"}},

	// Google: Gemini and Vertex. Sources: recorded responses, Bifrost, reports.
	{cause: wire.Rejected, opens: list{"invalid json payload received"}},
	{cause: wire.ReasoningRefused, holds: list{"thought signature", "thought_signature"}},
	{cause: wire.ContextTooLong, holds: list{"exceeds the maximum number of tokens allowed"}},
	{cause: wire.NotServed, opens: list{"publisher model"}},
	{cause: wire.OutOfCredit, opens: list{"your prepayment credits", "your billing account has exceeded", "this api method requires billing"}, alsoOn: http.StatusTooManyRequests},
	{cause: wire.BadKey, names: list{"api_key_", "unauthenticated", "service_disabled"}, opens: list{"api key not valid", "api key expired"}},
	// Google's name for a project, place or account that may not use the model.
	{cause: wire.Refused, names: list{"failed_precondition"}},

	// Bedrock. Sources: recorded responses, the errors of bedrock-runtime's service model, Bifrost.
	{cause: wire.ContextTooLong, holds: list{"input is too long", "too many total text bytes"}},
	{cause: wire.NotServed, opens: list{
		"the provided model identifier is invalid", "invocation of model id", "this model version has reached the end of its life",
		"you don't have access to the model", "model use case details",
	}},
	{cause: wire.RateLimited, names: list{"throttlingexception", "servicequotaexceeded"}},
	{cause: wire.Overloaded, names: list{"modelnotready"}, alsoOn: http.StatusTooManyRequests},
	{
		cause: wire.BadKey, names: list{"unrecognizedclient", "invalidsignature", "incompletesignature", "expiredtoken", "requestexpired", "notauthorized"},
		opens: list{"the security token included", "access to anthropic models is not allowed"},
	},

	// vLLM. Sources: its issues 4667, 16445 and 20409, reports.
	{cause: wire.Rejected, holds: list{"validation error"}},
	{cause: wire.ContextTooLong, holds: list{"maximum model length", "max_tokens must be at least 1, got -"}},
	{cause: wire.Unsupported, holds: list{"tool choice requires --"}},

	// SGLang. Sources: its issues 4048 and 8096.
	{cause: wire.ContextTooLong, holds: list{"tokens) exceeds the maximum allowed length", "model's context length"}},

	// llama.cpp. Sources: build 9222, run; reports. It answers some faults of the request with 500.
	{cause: wire.Rejected, opens: list{"[json.exception.", "'messages' is required"}, alsoOn: http.StatusInternalServerError},
	{cause: wire.ContextTooLong, names: list{"exceed_context_size"}, holds: list{"exceeds the available context size"}},
	{cause: wire.Unsupported, opens: list{"n_cmpl cannot be greater", "llama.cpp does not support", "tools param requires --jinja"}, alsoOn: http.StatusInternalServerError},

	// Ollama. Source: reports.
	{cause: wire.ContextTooLong, holds: list{"input length exceeds the context length"}, alsoOn: http.StatusInternalServerError},
	{cause: wire.Unsupported, holds: list{"does not support tools"}},

	// TGI. Source: InferError and ValidationError in its router.
	{cause: wire.Rejected, opens: list{"input validation error", "template error", "missing template va", "tool error"}},
	{cause: wire.ContextTooLong, holds: list{"`inputs` tokens + `max_new_tokens`", "`inputs` must have less than"}},
	{cause: wire.Overloaded, opens: list{"model is overloaded"}, alsoOn: http.StatusTooManyRequests},

	// Others that a generic target may be: DeepSeek, Mistral, xAI, LM Studio. Sources: Bifrost, reports.
	{cause: wire.ContextTooLong, holds: list{"maximum prompt length is", "greater than the context length", "exceeded model token limit"}},
	{cause: wire.NotServed, names: list{"unknown_model", "invalid_model"}},
	{cause: wire.OutOfCredit, opens: list{"insufficient balance"}, alsoOn: http.StatusTooManyRequests},
}

// precedence settles which of several matching wordings is meant. The causes that do not
// count against the target come first, so that no text in a request can have a target held out.
var precedence = []wire.Cause{
	wire.ReasoningRefused, wire.ContextTooLong, wire.TooLarge, wire.Unsupported, wire.Rejected,
	wire.NotServed, wire.RateLimited, wire.Overloaded, wire.OutOfCredit, wire.BadKey, wire.Refused,
}

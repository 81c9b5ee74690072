package litellm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// omission is something that was not carried over, wherever it stands.
type omission struct {
	what, advice string
	places       []place
}

func (o omission) String() string {
	const shown = 4
	var places []string
	for _, at := range o.places[:min(len(o.places), shown)] {
		places = append(places, at.String())
	}
	if more := len(o.places) - shown; more > 0 {
		places = append(places, fmt.Sprintf("%d more", more))
	}
	text := fmt.Sprintf("%s (%s)", o.what, strings.Join(places, ", "))
	if o.advice != "" {
		text += ": " + o.advice
	}
	return text
}

func (im *importer) omit(at place, what, advice string) {
	i := slices.IndexFunc(im.omitted, func(o omission) bool { return o.what == what && o.advice == advice })
	if i < 0 {
		i, im.omitted = len(im.omitted), append(im.omitted, omission{what: what, advice: advice})
	}
	if o := &im.omitted[i]; !slices.Contains(o.places, at) {
		o.places = append(o.places, at)
	}
}

// omitUntaken lists the settings that are left, after the models and fallbacks, which matter more.
func (im *importer) omitUntaken() {
	values := im.untaken()
	slices.SortStableFunc(values, func(a, b value) int { return cmp.Or(cmp.Compare(a.at.file, b.at.file), a.at.line-b.at.line) })
	for _, v := range values {
		im.omit(v.at, v.name, adviceOn(v.name))
	}
}

// counterparts says what takes the place of the settings that are most often left over.
var counterparts = []struct{ names, advice string }{
	{"rpm tpm", "no limit is enforced, and a provider's own rate-limit headers and 429s are obeyed. Where all of a model's deployments have one, it sets their weights"},
	{"timeout request_timeout stream_timeout", "a slow call gets a backup, by its class's ttft. A class's timeout and stall_timeout end a call"},
	{"num_retries max_retries retry_after retry_policy max_fallbacks", "a failed call goes to the next target, up to its class's max_attempts"},
	{"allowed_fails allowed_fails_policy cooldown_time disable_cooldowns", "the hysteresis block says when a target is left and returned to"},
	{"routing_strategy routing_strategy_args enable_pre_call_checks", "targets are chosen by tier, health, room and weight"},
	{"context_window_fallbacks", "add the larger model as a target of a later tier, and give each model its context_window"},
	{"content_policy_fallbacks", "a refusal is relayed to the caller"},
	{"drop_params additional_drop_params modify_params", "a request's fields are sent as they came"},
	{"max_tokens temperature top_p reasoning_effort thinking extra_body", "no field is added to a request, so callers must send it"},
	{"api_version", "Azure is reached at /openai/v1, which takes no version"},
	{"aws_access_key_id aws_secret_access_key aws_session_token", "credentials aws reads AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a profile"},
	{"vertex_credentials", "save the JSON in a file, and name that file in the credentials block"},
	{"database_url store_model_in_db", "virtual keys, teams and models in the database are not read. Write a tenant for each key"},
	{"custom_auth enable_jwt_auth litellm_jwtauth", "use tenants, or Caddy's own authentication with tenant_from"},
	{"redis_host redis_port redis_password redis_url", "write store redis URL if several instances should share their state"},
	{"cache cache_params", "answers are not cached"},
	{"callbacks success_callback failure_callback", "use the access log and the Prometheus metrics"},
	{"guardrails", "prompts and answers are NOT checked or masked"},
	{"environment_variables", "set them in Caddy's environment"},
	{"background_health_checks health_check_interval", "see the probe block"},
}

func adviceOn(name string) string {
	for _, c := range counterparts {
		if slices.Contains(strings.Fields(c.names), name) {
			return c.advice
		}
	}
	return ""
}

package wire

import (
	"cmp"
	"slices"
	"strings"
)

// field is a top-level member of a request that the proxy reads or edits.
type field struct {
	// key is folded, and name is as the target will see it.
	key, name string
	span
	keyStart int
	// override is the value that an edit gave it.
	override      string
	renamed, gone bool
}

var (
	// limitFields are read by some target or other, whatever the API.
	limitFields = []string{"max_tokens", "max_completion_tokens", "max_output_tokens", "n_predict"}
	// modelFields name other models, and rerouteFields anything to which a target could pass the request on.
	modelFields   = []string{"models", "fallbacks"}
	rerouteFields = append(modelFields, "provider", "inference_geo")
	// nestedLimitFields hold limits of their own.
	nestedLimitFields = []string{"thinking", "reasoning", "fallbacks"}
	grammarFields     = []string{"grammar", "regex", "ebnf", "structured_outputs", "structural_tag"}
)

// maxNestedLimitBytes bounds each of nestedLimitFields, and so the edits that a cap can need.
const maxNestedLimitBytes = 64 << 10

// fieldKeys holds every key that is read on any API. The prompt's key is the API's own.
var fieldKeys = func() map[string]string {
	keys := map[string]string{}
	for _, key := range slices.Concat(limitFields, rerouteFields, nestedLimitFields, grammarFields, beyondText, strings.Fields(`
		model stream stream_options system instructions prompt_cache_key n best_of min_tokens tools functions
		response_format output_format text output_config json_schema
		anthropic_version anthropic_beta background speed service_tier reasoning_effort continue_final_message add_generation_prompt`)) {
		keys[key] = key
	}
	return keys
}()

func (r *Request) field(key string) *field {
	for i := range r.fields {
		if f := &r.fields[i]; f.key == key && !f.gone {
			return f
		}
	}
	return nil
}

// value returns a top-level value as it is now. One that an edit gave lies outside the body.
func (r *Request) value(key string) node {
	switch f := r.field(key); {
	case f == nil:
		return node{}
	case f.override != "":
		return node{document: []byte(f.override), span: span{0, len(f.override)}}
	default:
		return node{document: r.body, span: f.span, keyStart: f.keyStart}
	}
}

func (r *Request) prompt() node { return r.value(r.API.promptField) }

// firstFilled returns the first of the keys whose field holds something, or nothing.
func (r *Request) firstFilled(keys ...string) string {
	for _, key := range keys {
		if r.value(key).filled() {
			return key
		}
	}
	return ""
}

// longestOutput keeps an absurd output limit from overflowing the estimates built on it.
const longestOutput = 1 << 20

func (r *Request) maxOutput() (most int) {
	for _, key := range limitFields {
		tokens, _ := r.value(key).count()
		most = max(most, tokens)
	}
	for fallback := range r.value("fallbacks").elements() {
		tokens, _ := fallback.get("max_tokens").count()
		most = max(most, tokens)
	}
	return min(most, longestOutput)
}

// constrained reports whether a schema or grammar holds the answer.
func (r *Request) constrained() bool {
	formats := []node{r.value("response_format"), r.value("output_format"), r.value("text").get("format"), r.value("output_config").get("format")}
	isFormat := func(format node) bool { return format.filled() && format.get("type").word() != "text" }
	// The empty schema still demands JSON.
	return slices.ContainsFunc(formats, isFormat) || r.value("json_schema").given() || r.firstFilled(grammarFields...) != ""
}

// serviceTier gives one of a few fixed words, so that no caller can grow the state kept for each.
func (r *Request) serviceTier() string {
	if r.value("speed").word() == "fast" {
		return "fast"
	}
	switch tier := r.value("service_tier").word(); tier {
	case "", "auto", "default", "standard", "standard_only", "on_demand":
		return ""
	case "fast", "flex", "priority", "scale", "performance":
		return tier
	}
	return "other"
}

// effort gives one of a few fixed words, as serviceTier does.
func (r *Request) effort() string {
	thinking, reasoning := r.value("thinking"), r.value("reasoning")
	mode := thinking.get("type").word()
	if mode == "disabled" {
		return "none"
	}
	switch named := cmp.Or(r.value("reasoning_effort").word(), reasoning.get("effort").word(), r.value("output_config").get("effort").word()); named {
	case "none", "minimal", "low", "medium", "high":
		return named
	case "xhigh", "max":
		return "max"
	}
	budget, _ := thinking.get("budget_tokens").count()
	if budget == 0 {
		budget, _ = reasoning.get("max_tokens").count()
	}
	const lowBudget, mediumBudget = 4 << 10, 16 << 10
	switch {
	case budget > mediumBudget:
		return "high"
	case budget > lowBudget, budget == 0 && (mode != "" || reasoning.get("enabled").isTrue()):
		return "medium"
	case budget > 0:
		return "low"
	}
	return ""
}

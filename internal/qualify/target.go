// Package qualify load-tests one configured target, finds how many requests it
// can hold, and asks admission whether it would do as a fallback.
package qualify

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// KeyVariable holds the key for a target that passes its callers' keys through.
const KeyVariable = "LLM_KEY"

// Target is one model on one configured target, with the classes that it may have to carry.
type Target struct {
	admission.Target
	endpoint *config.Endpoint
	// outline is the whole configuration, without its keys.
	outline *config.Resolved
	// whole is the configuration as Caddy would load it.
	whole []byte

	// model is the name that clients ask for, and served the entry that it matches.
	model  string
	served admission.Model
	api    *wire.API
}

// Choice says what to test. An empty field takes the only target, its first model, or that model's first API.
type Choice struct{ Target, Model, API string }

// Load finds a target in Caddy's JSON. It starts nothing, and reads only that target's keys.
func Load(whole []byte, choice Choice) (*Target, error) {
	app := gjson.GetBytes(whole, "apps.llm_failover")
	if !app.Exists() {
		return nil, errors.New("the config has no llm_failover global option or app; name the one that lists the targets with --config")
	}
	var options config.Options
	if err := caddy.StrictUnmarshalJSON([]byte(app.Raw), &options); err != nil {
		return nil, fmt.Errorf("llm_failover: %w", err)
	}
	outline, err := config.Outline(&options)
	if err != nil {
		return nil, err
	}
	name, names := choice.Target, slices.Sorted(maps.Keys(options.Targets))
	switch {
	case name == "" && len(names) == 1:
		name = names[0]
	case name == "":
		return nil, fmt.Errorf("name the target to test: %s", strings.Join(names, ", "))
	case !slices.Contains(names, name):
		return nil, fmt.Errorf("there is no target %q; the config has %s", name, strings.Join(names, ", "))
	}
	alone := config.Options{LocalRegion: options.LocalRegion, Probe: options.Probe, Targets: config.Targets{name: options.Targets[name]}}
	resolved, err := config.Resolve(&alone)
	if err != nil {
		return nil, err
	}
	t := &Target{Target: resolved.Policy.Targets[0], endpoint: resolved.Endpoints[name], outline: outline, whole: whole}
	if err := t.chooseModel(choice); err != nil {
		return nil, fmt.Errorf("target %s %w", name, err)
	}
	return t, t.standInForCaller()
}

// chooseModel's errors continue a sentence that starts with the target's name.
func (t *Target) chooseModel(choice Choice) error {
	var patterns []string
	t.model = strings.TrimSpace(choice.Model)
	for _, model := range t.Models {
		patterns = append(patterns, model.Pattern)
		if t.model == "" && !strings.HasSuffix(model.Pattern, "*") {
			t.model = model.Pattern
		}
	}
	if t.model == "" || strings.HasSuffix(t.model, "*") {
		return fmt.Errorf("serves %s; name one model with --model", strings.Join(patterns, ", "))
	}
	router, err := new(admission.Ledger).Bind(admission.Policy{Targets: []admission.Target{t.Target}, Classes: []admission.Class{{MaxAttempts: 1}}}, admission.Listener{})
	if err != nil {
		return err
	}
	matched := router.Explain(admission.Request{Model: t.model}, epoch).Targets
	if len(matched) == 0 {
		return fmt.Errorf("does not serve %q; it serves %s", t.model, strings.Join(patterns, ", "))
	}
	t.served = t.Models[slices.Index(patterns, matched[0].Model)]
	api := cmp.Or(choice.API, t.served.APIs[0])
	if !slices.Contains(t.served.APIs, api) {
		return fmt.Errorf("speaks %s for %s, not %q", strings.Join(t.served.APIs, ", "), t.model, api)
	}
	t.api = wire.Named(api)
	return nil
}

func (t *Target) standInForCaller() (err error) {
	if !t.endpoint.Passthrough {
		return nil
	}
	if strings.TrimSpace(os.Getenv(KeyVariable)) == "" {
		return fmt.Errorf("target %s is sent each caller's own key; set %s to the one to test with", t.Name, KeyVariable)
	}
	t.endpoint.Passthrough = false
	t.endpoint.Key, err = config.NewSecret("{env." + KeyVariable + "}")
	return err
}

// forAdmission is the target with only the tested model, and with no limit but the given one.
func (t *Target) forAdmission(capacity int) admission.Target {
	return admission.Target{
		Name: t.Name, Region: t.Region, UseOn: t.UseOn, Capacity: capacity,
		Models: []admission.Model{{Pattern: t.model, Upstream: t.served.Upstream, APIs: []string{t.api.Name}}},
	}
}

// dialer makes clients that have no connection yet.
type dialer struct {
	ctx      caddy.Context
	endpoint *config.Endpoint
}

// newDialer provisions no app, unless the target's trust lives in Caddy's own PKI or storage.
func (t *Target) newDialer(ctx context.Context) (*dialer, context.CancelFunc, error) {
	transport, err := json.Marshal(t.endpoint.Transport)
	if err != nil {
		return nil, nil, err
	}
	if gjson.GetBytes(transport, "tls.client_certificate_automate").Exists() {
		return nil, nil, errors.New("its client certificate is managed by the running server; test with a config that gives tls_client_auth the certificate's files")
	}
	parent := caddy.Context{Context: ctx}
	if provider := gjson.GetBytes(transport, "tls.ca.provider").Str; provider != "" && provider != "file" && provider != "inline" {
		var trust caddy.Config
		if err := json.Unmarshal([]byte(gjson.GetBytes(t.whole, `{storage,"apps":{apps.pki}}`).Raw), &trust); err != nil {
			return nil, nil, err
		}
		if parent, err = caddy.ProvisionContext(&trust); err != nil {
			return nil, nil, err
		}
	}
	caddyCtx, cancel := caddy.NewContext(parent)
	return &dialer{ctx: caddyCtx, endpoint: t.endpoint}, cancel, nil
}

// client shares its connections with any earlier client that is still open.
func (d *dialer) client() (*upstream.Client, error) {
	return upstream.NewClient(d.ctx, d.endpoint)
}

package llmfailover

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

func addTarget(targets *config.Targets) func(statement, place) error {
	return func(s statement, at place) error {
		// A URL may hold a secret, so it must not be echoed as a bad name.
		if strings.Contains(s.args[0], "://") {
			return s.errorf("target has a URL in place of its name; write: target NAME URL")
		}
		return addEntry(targets, s.args[0], s, at, func(at place) (config.Target, error) { return parseTarget(s, at) })
	}
}

func parseTarget(s statement, at place) (config.Target, error) {
	t := config.Target{URL: s.args[1]}
	err := parseBlock(s, at, []blockOption{
		{usage: "model NAME [THEIRS]", field: "models", repeats: true, nests: true, parse: addModel(&t.Models)},
		{usage: "region REGION", parse: setText(&t.Region)},
		{usage: "provider NAME", parse: setText(&t.Provider)},
		{usage: "api_key KEY", private: true, parse: setText(&t.APIKey)},
		{usage: "credentials aws|google|azure", nests: true, parse: setCredentials(&t.Credentials)},
		{usage: "lacks FEATURE...", repeats: true, parse: appendWords(&t.Lacks)},
		{usage: "supports FEATURE...", repeats: true, parse: appendWords(&t.Supports)},
		{usage: "drop_betas BETA...", repeats: true, parse: appendWords(&t.DropBetas)},
		{usage: "header NAME VALUE", field: "headers", repeats: true, private: true, parse: setPair(&t.Headers, http.CanonicalHeaderKey)},
		{usage: "apis API...", parse: setWords(&t.APIs)},
		{usage: "translate", nests: true, parse: setTranslate(&t.Translate)},
		{usage: "auth bearer|HEADER", private: true, parse: setText(&t.Auth)},
		{usage: "cap_field FIELD", parse: setText(&t.CapField)},
		{usage: "cold_start DURATION", parse: setText(&t.ColdStart)},
		{usage: "resume auto|continue_final_message|prefill|off", parse: setText(&t.Resume)},
		{usage: "state_group NAME", parse: setText(&t.StateGroup)},
		{usage: "tier N", parse: setInt(&t.Tier)},
		{usage: "weight N", parse: setOptionalInt(&t.Weight)},
		{usage: "use_on failure|full|slow...", parse: setWords(&t.UseOn)},
		{usage: "capacity N", parse: setOptionalInt(&t.Capacity)},
		{usage: "metrics URL", private: true, parse: setText(&t.Metrics)},
		{usage: "depends_on URL...", repeats: true, parse: appendWords(&t.DependsOn)},
		{usage: "label KEY VALUE", field: "labels", repeats: true, parse: setPair(&t.Labels, strings.TrimSpace)},
		replicasOption(&t.Replicas),
		budgetOption(&t.Budgets),
		probeOption(&t.Probe),
		{usage: "transport http", nests: true, parse: setTransport(&t.Transport)},
	})
	return t, err
}

func addModel(models *[]config.Model) func(statement, place) error {
	return func(s statement, at place) error {
		m := config.Model{Name: s.args[0]}
		if len(s.args) > 1 {
			m.Upstream = s.args[1]
		}
		err := parseBlock(s, at.markIndex(s, len(*models)), []blockOption{
			{usage: "apis API...", parse: setWords(&m.APIs)},
			{usage: "capacity N", parse: setOptionalInt(&m.Capacity)},
			{usage: "context_window TOKENS", parse: setOptionalInt(&m.ContextWindow)},
			priceOption(&m.Price),
		})
		*models = append(*models, m)
		return err
	}
}

func setCredentials(field **config.CredentialOptions) func(statement, place) error {
	return func(s statement, at place) error {
		o := &config.CredentialOptions{Cloud: s.args[0]}
		*field = o
		return parseBlock(s, at, []blockOption{
			{usage: "file PATH", parse: setText(&o.File)},
			{usage: "profile NAME", parse: setText(&o.Profile)},
			{usage: "role ARN", parse: setText(&o.Role)},
			{usage: "external_id ID", private: true, parse: setText(&o.ExternalID)},
			{usage: "region REGION", parse: setText(&o.Region)},
			{usage: "service NAME", parse: setText(&o.Service)},
			{usage: "tenant ID", parse: setText(&o.Tenant)},
			{usage: "client ID", parse: setText(&o.Client)},
			{usage: "secret SECRET", private: true, parse: setText(&o.Secret)},
			{usage: "authority URL", parse: setText(&o.Authority)},
			{usage: "scope SCOPE", parse: setText(&o.Scope)},
		})
	}
}

func setTranslate(field **config.Translate) func(statement, place) error {
	return func(s statement, at place) error {
		o := new(config.Translate)
		*field = o
		return parseBlock(s, at, []blockOption{
			{usage: "ignore FIELD...", repeats: true, parse: appendWords(&o.Ignore)},
			{usage: "max_output TOKENS", parse: setOptionalInt(&o.MaxOutput)},
		})
	}
}

func setTransport(field **config.Transport) func(statement, place) error {
	return func(s statement, _ place) error {
		*field = &config.Transport{Protocol: s.args[0]}
		if s.args[0] != "http" {
			return nil // The config package refuses it.
		}
		if err := (*field).UnmarshalCaddyfile(caddyfile.NewDispenser(s.tokens[1:])); err != nil {
			return fmt.Errorf("transport takes the options of reverse_proxy's http transport: %w", err)
		}
		return nil
	}
}

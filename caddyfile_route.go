package llmfailover

import (
	"encoding/json"

	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// routeParser reads what the llm_failover and llm_proxy directives share.
type routeParser struct {
	helper    httpcaddyfile.Helper
	directive statement
	match     caddyhttp.RawMatcherSets
	route     config.Route
}

// parseFailoverDirective reads the long form's handler.
func parseFailoverDirective(h httpcaddyfile.Helper) ([]httpcaddyfile.ConfigValue, error) {
	p, err := newRouteParser(h)
	if err != nil {
		return nil, err
	}
	if err := p.parse(p.directive); err != nil {
		return nil, err
	}
	return p.emit(), nil
}

func newRouteParser(h httpcaddyfile.Helper) (*routeParser, error) {
	h.Next()
	s, err := readStatement(h.Dispenser)
	if err != nil {
		return nil, err
	}
	p := &routeParser{helper: h, directive: s}
	var rest []string
	if p.match, rest, err = p.cutMatcher(s); err != nil {
		return nil, err
	}
	if len(rest) > 0 {
		return nil, s.errorf("%s takes only a matcher and a block of several lines; targets go in the global llm_failover block", s.name)
	}
	if used := config.Placeholders(p.match); len(used) > 0 {
		return nil, s.errorf("%s runs before the body is read, so it cannot see %s; use it with classify or require", s.args[0], used[0])
	}
	return p, nil
}

// parse reads a block of the route's options and any further ones, and checks the route against the app.
func (p *routeParser) parse(s statement, further ...blockOption) error {
	lines := make(config.Lines)
	options := append([]blockOption{
		{usage: classifyUsage, repeats: true, parse: p.addClassify},
		{usage: requireUsage, repeats: true, parse: p.addRequire},
		{usage: "pass PATH...", repeats: true, parse: appendWords(&p.route.Pass)},
		{usage: "tenant_from PLACEHOLDER", parse: setText(&p.route.TenantFrom)},
		{usage: "allow_anonymous", parse: setFlag(&p.route.AllowAnonymous)},
		{usage: "origins ORIGIN...", repeats: true, parse: appendWords(&p.route.Origins)},
	}, further...)
	if err := parseBlock(s, place{lines: lines}, options); err != nil {
		return err
	}

	app, ok := p.helper.Option(caddyfileName).(httpcaddyfile.App)
	if !ok {
		return s.errorf("%s has no targets; add an llm_failover block to the global options at the top of the file", s.name)
	}
	var appOptions config.Options
	if err := json.Unmarshal(app.Value, &appOptions); err != nil {
		return err
	}
	outline, err := config.Outline(&appOptions)
	if err != nil {
		return err
	}
	return lines.Locate(config.CheckRoute(&p.route, outline))
}

const (
	classifyUsage = "classify [MATCHER] CLASS"
	requireUsage  = "require [MATCHER] KEY VALUE..."
)

func (p *routeParser) addClassify(s statement, at place) error {
	match, args, err := p.cutMatcher(s)
	if err != nil {
		return err
	}
	if len(args) != 1 {
		return s.errorf("classify needs one class, after any matcher such as @name; write: %s", classifyUsage)
	}
	at.markIndex(s, len(p.route.Classify))
	p.route.Classify = append(p.route.Classify, config.ClassifyRule{MatchRaw: match, Class: args[0]})
	return nil
}

func (p *routeParser) addRequire(s statement, at place) error {
	match, args, err := p.cutMatcher(s)
	if err != nil {
		return err
	}
	if len(args) < 2 {
		return s.errorf("require lacks an argument; write: %s", requireUsage)
	}
	at.markIndex(s, len(p.route.Require))
	p.route.Require = append(p.route.Require, config.RequireRule{MatchRaw: match, Key: args[0], Values: args[1:]})
	return nil
}

// cutMatcher splits off a statement's first argument if it is a request matcher.
func (p *routeParser) cutMatcher(s statement) (caddyhttp.RawMatcherSets, []string, error) {
	h := p.helper.WithDispenser(caddyfile.NewDispenser(s.tokens))
	h.Next()
	set, found, err := h.MatcherToken()
	switch {
	case err != nil:
		return nil, nil, s.errorf("there is no request matcher %s; define it in the site block, outside %s", s.args[0], p.directive.name)
	case !found:
		return nil, s.args, nil
	case set == nil:
		return nil, s.args[1:], nil
	}
	return caddyhttp.RawMatcherSets{set}, s.args[1:], nil
}

// emit puts the llm_failover handler and those after it in one route, so that nothing can come between them.
func (p *routeParser) emit(after ...json.RawMessage) []httpcaddyfile.ConfigValue {
	handler := caddyconfig.JSONModuleObject(p.route, "handler", caddyfileName, nil)
	return []httpcaddyfile.ConfigValue{{
		Class: "route",
		Value: caddyhttp.Route{MatcherSetsRaw: p.match, HandlersRaw: append([]json.RawMessage{handler}, after...)},
	}}
}

package llmfailover

import (
	"encoding/json"
	"strconv"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"
	"github.com/caddyserver/caddy/v2/caddyconfig/httpcaddyfile"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// parseGlobalOption turns the global llm_failover block into the app.
func parseGlobalOption(d *caddyfile.Dispenser, existing any) (any, error) {
	d.Next()
	s, err := readStatement(d)
	if err != nil {
		return nil, err
	}
	if existing != nil {
		return nil, s.errorf("there is a second global llm_failover block; merge it into the first")
	}
	if err := (blockOption{usage: caddyfileName, nests: true}).checkShape(s); err != nil {
		return nil, err
	}

	var options config.Options
	lines := make(config.Lines)
	if err := parseApp(&options, s, place{lines: lines}.mark(s, ".")); err != nil {
		return nil, err
	}
	if _, err := config.Outline(&options); err != nil {
		return nil, lines.Locate(err)
	}
	config.Remember(&options, lines)

	encoded, err := json.Marshal(options)
	if err != nil {
		return nil, err
	}
	return httpcaddyfile.App{Name: caddyfileName, Value: encoded}, nil
}

func parseApp(o *config.Options, s statement, at place) error {
	return parseBlock(s, at, []blockOption{
		{usage: "target NAME URL", field: "targets", repeats: true, nests: true, private: true, parse: addTarget(&o.Targets)},
		{usage: "class NAME", field: "classes", repeats: true, nests: true, parse: addClass(&o.Classes)},
		{usage: "tenant NAME", field: "tenants", repeats: true, nests: true, private: true, parse: addTenant(&o.Tenants)},
		{usage: "local_region REGION", parse: setText(&o.LocalRegion)},
		probeOption(&o.Probe),
		hysteresisOption(&o.Hysteresis),
		{usage: "max_body SIZE", parse: setText(&o.MaxBody)},
		{usage: "max_memory SIZE", parse: setText(&o.MaxMemory)},
		{usage: "client_key_header NAME", private: true, parse: setText(&o.ClientKeyHeader)},
		storeOption(&o.Store),
		jobsOption(&o.Jobs),
		{usage: "pin_ttl DURATION", parse: setText(&o.PinTTL)},
		{usage: "fault_injection", parse: setFlag(&o.FaultInjection)},
	})
}

func probeOption(field **config.Probe) blockOption {
	return blockOption{usage: "probe", nests: true, parse: func(s statement, at place) error {
		p := new(config.Probe)
		*field = p
		return parseBlock(s, at, []blockOption{
			{usage: "interval DURATION", parse: setText(&p.Interval)},
			{usage: "when always|suspect|never", parse: setText(&p.When)},
			{usage: `prompt "TEXT"`, parse: setText(&p.Prompt)},
		})
	}}
}

func hysteresisOption(field **config.Hysteresis) blockOption {
	return blockOption{usage: "hysteresis", nests: true, parse: func(s statement, at place) error {
		h := new(config.Hysteresis)
		*field = h
		return parseBlock(s, at, []blockOption{
			{usage: "enter N", parse: setOptionalInt(&h.Enter)},
			{usage: "recover N", parse: setOptionalInt(&h.Recover)},
			{usage: "recover_below PERCENT", parse: setText(&h.RecoverBelow)},
			{usage: "dwell DURATION", parse: setText(&h.Dwell)},
			{usage: "ramp DURATION", parse: setText(&h.Ramp)},
		})
	}}
}

func addClass(classes *config.Classes) func(statement, place) error {
	return func(s statement, at place) error {
		return addEntry(classes, s.args[0], s, at, func(at place) (config.Class, error) { return parseClass(s, at) })
	}
}

func parseClass(s statement, at place) (config.Class, error) {
	var c config.Class
	err := parseBlock(s, at, []blockOption{
		{usage: "ttft pNN DURATION|auto", repeats: true, parse: setPair(&c.TTFT, strings.ToLower)},
		{usage: "total pNN DURATION", repeats: true, parse: setPair(&c.Total, strings.ToLower)},
		{usage: "token_gap pNN DURATION", repeats: true, parse: setPair(&c.TokenGap, strings.ToLower)},
		{usage: "priority N", parse: setInt(&c.Priority)},
		{usage: "client_network DURATION", parse: setText(&c.ClientNetwork)},
		{usage: "transition DURATION FACTOR", parse: setTransition(&c.Transition)},
		{usage: "hedge streams|all|replace|off", parse: setText(&c.Hedge)},
		{usage: "cross_region allow|opt_in|deny", parse: setText(&c.CrossRegion)},
		{usage: "unproven allow|deny", parse: setText(&c.Unproven)},
		{usage: "max_attempts N", parse: setOptionalInt(&c.MaxAttempts)},
		{usage: "stall_timeout DURATION", parse: setText(&c.StallTimeout)},
		{usage: "timeout DURATION", parse: setText(&c.Timeout)},
		{usage: "heartbeat DURATION|off", parse: setText(&c.Heartbeat)},
		{usage: "bound_reasoning move|stay", parse: setText(&c.BoundReasoning)},
		{usage: "midstream error|hold|resume [SIZE]", parse: setMidstream(&c)},
		degradeOption(&c.Degrade),
		hysteresisOption(&c.Hysteresis),
	})
	return c, err
}

func setMidstream(c *config.Class) func(statement, place) error {
	return func(s statement, at place) error {
		if len(s.args) > 1 {
			c.HoldLimit = config.Size(s.args[1])
		}
		return setText(&c.Midstream)(s, at)
	}
}

func setTransition(field **config.Transition) func(statement, place) error {
	return func(s statement, _ place) error {
		factor, err := strconv.ParseFloat(s.args[1], 64)
		if err != nil {
			return s.errorf("transition's factor is %q; use a number such as 1.5", s.args[1])
		}
		*field = &config.Transition{Duration: config.Duration(s.args[0]), Factor: factor}
		return nil
	}
}

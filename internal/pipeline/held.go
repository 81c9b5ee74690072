package pipeline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/telemetry"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// noteHold is for a request whose targets are down. If a rule kept it from others,
// it records that, and returns a sentence for the end of the error's message.
func (c *contest) noteHold() string {
	request := c.terms.Request
	hold, why := telemetry.Hold{By: "state", Targets: request.Only}, "It names state that no other target holds."
	switch {
	case c.moved, request.Only == nil && !request.NoFailover:
		return ""
	case request.Only == nil:
		hold, why = telemetry.Hold{By: "no_failover", Targets: c.attempts.targets()}, "It was sent with X-Failover: none."
		if len(hold.Targets) == 0 {
			hold.Targets = []string{c.Router.Home(request)}
		}
	}
	if !c.hasTargetBesides(request, hold.Targets) {
		return ""
	}
	c.held = &hold
	verb := "is"
	if len(hold.Targets) > 1 {
		verb = "are"
	}
	return fmt.Sprintf(" The request is held to %s, which %s down. %s", strings.Join(hold.Targets, " and "), verb, why)
}

// hasTargetBesides reports whether another target could take the request, if it were not held to these.
func (g *Gateway) hasTargetBesides(request admission.Request, held []string) bool {
	request.Only, request.NoFailover = g.targetsThat(nil, func(client *upstream.Client) bool { return !slices.Contains(held, client.Name) }), false
	return g.Router.Home(request) != ""
}

// targets lists those that were tried, each once.
func (all attempts) targets() (names []string) {
	for _, a := range all {
		if !slices.Contains(names, a.client.Name) {
			names = append(names, a.client.Name)
		}
	}
	return names
}

// addToMessage leaves the rest of an error's body as it is. An error with no message stays without one.
func addToMessage(body []byte, sentence string) []byte {
	for _, path := range []string{"error.message", "error", "message"} {
		if message := gjson.GetBytes(body, path); sentence != "" && message.Type == gjson.String {
			body, _ = sjson.SetBytes(body, path, message.Str+sentence) // the path is valid
			break
		}
	}
	return body
}

// Package exposure finds out who can reach a handler: from which addresses,
// past which of Caddy's own authentication, and from which web pages.
// Where it cannot tell, it takes the handler to be open.
package exposure

import (
	"encoding/json"
	"slices"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/caddyauth"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/reverseproxy"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
	"github.com/tidwall/gjson"
)

// Way is what is known of every request that has come to one point in a server's routes.
type Way struct {
	// Hosts are those that the routes name. With none, any host comes this way.
	Hosts []string

	// matched holds the conditions that the request, as it now is, has met.
	matched []condition
	guards  []guard
	// rewrites counts the handlers that may have changed the request.
	rewrites int
}

// guard is authentication that a request has passed if it meets all the conditions.
type guard []condition

// Authenticated reports whether every request for these paths, given as in a path matcher, has passed authentication.
func (w Way) Authenticated(paths string) bool {
	return w.entering(condition{{&caddyhttp.MatchPath{paths}}}).guarded()
}

func (w Way) guarded() bool {
	unmet := func(needed condition) bool { return !needed.followsFrom(w.matched) }
	return slices.ContainsFunc(w.guards, func(g guard) bool { return !slices.ContainsFunc(g, unmet) })
}

func (w Way) entering(c condition) Way {
	w.matched = append(slices.Clip(w.matched), c)
	if hosts := c.hosts(); hosts != nil && w.Hosts == nil && w.rewrites == 0 {
		w.Hosts = hosts
	}
	return w
}

func (w Way) behind(g guard) Way {
	w.guards = append(slices.Clip(w.guards), g)
	return w
}

// rewritten forgets what depends on the request's path, host or method.
func (w Way) rewritten() Way {
	after := Way{Hosts: w.Hosts, rewrites: w.rewrites + 1}
	if w.guarded() {
		return after.behind(nil)
	}
	return after
}

// Walk visits a server's handlers, once for each way to them. It works at any
// stage of loading: for a handler that is not yet loaded, it gives a copy that is decoded but not provisioned.
func Walk(server *caddyhttp.Server, visit func(caddyhttp.MiddlewareHandler, Way)) {
	w := walker{server: server, visit: visit, groups: make(map[string]bool), invoking: make(map[string]bool)}
	w.routes(server.Routes, Way{})
	if server.Errors != nil {
		// A failed login is one of the errors that lead here.
		w.routes(server.Errors.Routes, Way{})
	}
}

type walker struct {
	server           *caddyhttp.Server
	visit            func(caddyhttp.MiddlewareHandler, Way)
	groups, invoking map[string]bool
}

// routes returns the way of the requests that pass through all of them.
func (w walker) routes(routes caddyhttp.RouteList, way Way) Way {
	var before Way
	for i, route := range routes {
		// One route of a group runs at most, so its neighbours in the group have done nothing.
		if i == 0 || route.Group == "" || route.Group != routes[i-1].Group {
			before = way
		}
		skippable := route.Group != "" && w.groups[route.Group]
		w.groups[route.Group] = true

		matchers := conditionOf(route.MatcherSetsRaw, route.MatcherSets)
		after := before.entering(matchers)
		for _, handler := range handlersOf(route) {
			after = w.handler(handler, after)
		}
		switch {
		case route.Terminal:
		case len(matchers) == 0 && !skippable:
			way = after
		case after.rewrites > before.rewrites:
			way = way.rewritten()
		case !skippable:
			for _, added := range after.guards[len(before.guards):] {
				way = way.behind(append(slices.Clip(added), matchers))
			}
		}
	}
	return way
}

func (w walker) handler(handler caddyhttp.MiddlewareHandler, way Way) Way {
	w.visit(handler, way)
	switch handler := handler.(type) {
	case *caddyauth.Authentication:
		return way.behind(nil)
	case *reverseproxy.Handler:
		if isForwardAuth(handler) {
			return way.behind(nil)
		}
	case *rewrite.Rewrite:
		return way.rewritten()
	case *headers.Handler:
		if handler.Request != nil && handler.Request.Set.Get("Host") != "" {
			return way.rewritten()
		}
	case *caddyhttp.Subroute:
		after := w.routes(handler.Routes, way)
		if handler.Errors == nil {
			return after
		}
		// After a failed login, these lead on to the next handler.
		return w.routes(handler.Errors.Routes, way.rewritten())
	case *caddyhttp.Invoke:
		if route := w.server.NamedRoutes[handler.Name]; route != nil && !w.invoking[handler.Name] {
			w.invoking[handler.Name] = true
			defer delete(w.invoking, handler.Name)
			return w.routes(caddyhttp.RouteList{*route}, way)
		}
	}
	return way
}

// isForwardAuth recognises a proxy that asks another server about a request, and lets it go on only after a 2xx.
func isForwardAuth(proxy *reverseproxy.Handler) bool {
	return proxy.Rewrite != nil && len(proxy.HandleResponse) > 0 && !slices.ContainsFunc(proxy.HandleResponse, func(h caddyhttp.ResponseHandler) bool {
		return !matchesOnlySuccess(h.Match) && len(h.Routes) > 0 && !alwaysAnswers(h.Routes)
	})
}

func matchesOnlySuccess(match *caddyhttp.ResponseMatcher) bool {
	failure := func(status int) bool { return status != 2 && status/100 != 2 }
	return match != nil && len(match.StatusCode) > 0 && !slices.ContainsFunc(match.StatusCode, failure)
}

func alwaysAnswers(routes caddyhttp.RouteList) bool {
	return slices.ContainsFunc(routes, func(route caddyhttp.Route) bool {
		return len(route.MatcherSetsRaw)+len(route.MatcherSets) == 0 && slices.ContainsFunc(handlersOf(route), func(handler caddyhttp.MiddlewareHandler) bool {
			switch handler := handler.(type) {
			case *caddyhttp.StaticResponse, *caddyhttp.StaticError, *reverseproxy.CopyResponseHandler:
				return true
			case *caddyhttp.Subroute:
				return handler.Errors == nil && alwaysAnswers(handler.Routes)
			}
			return false
		})
	})
}

// handlersOf relies on Caddy clearing a route's JSON once all its handlers are loaded.
func handlersOf(route caddyhttp.Route) []caddyhttp.MiddlewareHandler {
	handlers := slices.Clone(route.Handlers)
	for _, raw := range route.HandlersRaw {
		if handler, ok := decode("http.handlers."+gjson.GetBytes(raw, "handler").Str, raw).(caddyhttp.MiddlewareHandler); ok {
			handlers = append(handlers, handler)
		}
	}
	return handlers
}

// decode returns nil for a module that Caddy will refuse, with a better message.
func decode(id string, raw json.RawMessage) caddy.Module {
	info, err := caddy.GetModule(id)
	if err != nil {
		return nil
	}
	module := info.New()
	if json.Unmarshal(raw, module) != nil {
		return nil
	}
	return module
}

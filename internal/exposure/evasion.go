package exposure

import (
	"maps"
	"net/http"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/rewrite"
)

// Evades reports whether a request, which has reached the handler of the given module, has passed by a route
// that it would have met with the canonical path. Such a route may be a guard, as `basic_auth /v1/*` is.
func Evades(server *caddyhttp.Server, module caddy.ModuleID, r *http.Request, canonical string) bool {
	prefix, known := StrippedPrefix(r)
	if !known {
		return true
	}
	t := trial{
		server: server, module: module, groups: make(map[string]bool),
		sent: replay(server, r, prefix+r.URL.Path), canonical: replay(server, r, prefix+canonical),
	}
	return t.routes(server.Routes) == evaded
}

// StrippedPrefix is what the site has taken off the front of a request's path, as handle_path does.
// It is not known if the path was rewritten in another way.
func StrippedPrefix(r *http.Request) (prefix string, known bool) {
	original, _ := r.Context().Value(caddyhttp.OriginalRequestCtxKey).(http.Request)
	if original.URL == nil {
		return "", false
	}
	if prefix, known = strings.CutSuffix(original.URL.Path, r.URL.Path); !known {
		return "", false
	}
	return prefix, true
}

// replay copies a request for matchers to read, with another path.
func replay(server *caddyhttp.Server, r *http.Request, path string) *http.Request {
	copied := r.Clone(r.Context())
	copied.Body, copied.URL.Path, copied.URL.RawPath = http.NoBody, path, ""
	copied.RequestURI = copied.URL.RequestURI()
	replacer := caddy.NewReplacer()
	copied = caddyhttp.PrepareRequest(copied, replacer, nil, server)
	replacer.Map(r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer).Get)
	maps.Copy(copied.Context().Value(caddyhttp.VarsCtxKey).(map[string]any), r.Context().Value(caddyhttp.VarsCtxKey).(map[string]any))
	return copied
}

type finding int

const (
	passed finding = iota
	arrived
	evaded
)

// trial takes both spellings of a request along the way of the one that was sent. Of the handlers, it runs only rewrites.
type trial struct {
	server          *caddyhttp.Server
	module          caddy.ModuleID
	sent, canonical *http.Request
	groups          map[string]bool
}

func (t trial) routes(routes caddyhttp.RouteList) finding {
	for _, route := range routes {
		if route.Group != "" && t.groups[route.Group] {
			continue
		}
		met, err := route.MatcherSets.AnyMatchWithError(t.sent)
		if err != nil {
			return evaded
		}
		if !met {
			if wouldMeet, err := route.MatcherSets.AnyMatchWithError(t.canonical); wouldMeet || err != nil {
				return evaded
			}
			continue
		}
		t.groups[route.Group] = true
		for _, handler := range route.Handlers {
			if found := t.handler(handler); found != passed {
				return found
			}
		}
	}
	return passed
}

func (t trial) handler(handler caddyhttp.MiddlewareHandler) finding {
	switch handler := handler.(type) {
	case *caddyhttp.Subroute:
		return t.routes(handler.Routes)
	case *caddyhttp.Invoke:
		if route := t.server.NamedRoutes[handler.Name]; route != nil {
			return t.routes(caddyhttp.RouteList{*route})
		}
	case *rewrite.Rewrite:
		for _, r := range []*http.Request{t.sent, t.canonical} {
			handler.Rewrite(r, r.Context().Value(caddy.ReplacerCtxKey).(*caddy.Replacer))
		}
	case caddy.Module:
		if handler.CaddyModule().ID == t.module {
			return arrived
		}
	}
	return passed
}

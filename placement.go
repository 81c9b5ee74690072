package llmfailover

import (
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp"
	"github.com/caddyserver/caddy/v2/modules/caddyhttp/tracing"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/pipeline"
)

// placeProxies finds each handler among its server's routes. It names it by its
// listeners, hosts and paths, which edits elsewhere in the configuration leave as they are.
func placeProxies(proxies []*pipeline.Proxy) {
	var server *caddyhttp.Server
	namesakes := make(map[string]int)
	for _, proxy := range proxies {
		if proxy.Server != server {
			server = proxy.Server
			noteSurroundings(server.Routes, nil, nil)
		}
		place := strings.Join(slices.Concat(server.Listen, placesIn(proxy.Within)), " ")
		namesakes[place]++
		proxy.Name = fmt.Sprintf("%s #%d", place, namesakes[place])
	}
	// Servers load in any order. Within one, the order of its routes decides.
	slices.SortStableFunc(proxies, func(a, b *pipeline.Proxy) int { return slices.Compare(a.Server.Listen, b.Server.Listen) })
}

// noteSurroundings tells each handler the matchers around it and the tracing before it.
func noteSurroundings(routes caddyhttp.RouteList, outer []caddyhttp.MatcherSets, traced caddyhttp.MiddlewareHandler) {
	for _, route := range routes {
		within := append(slices.Clip(outer), route.MatcherSets)
		for _, handler := range route.Handlers {
			switch handler := handler.(type) {
			case *caddyhttp.Subroute:
				noteSurroundings(handler.Routes, within, traced)
			case *tracing.Tracing:
				traced = handler
			case *Handler:
				handler.proxy.Within, handler.proxy.Tracing = within, traced
			}
		}
	}
}

func placesIn(levels []caddyhttp.MatcherSets) (places []string) {
	for _, matcher := range slices.Concat(slices.Concat(levels...)...) {
		switch matcher := matcher.(type) {
		case *caddyhttp.MatchHost:
			places = append(places, *matcher...)
		case *caddyhttp.MatchPath:
			places = append(places, *matcher...)
		}
	}
	slices.Sort(places)
	return places
}

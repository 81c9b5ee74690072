package pipeline

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const jobsPath = wire.Prefix + "/jobs/"

type routeKind uint8

const (
	toTarget routeKind = iota
	toModels
	toJob
)

// route is what a request asks for.
type route struct {
	kind routeKind
	// methods lists those that the path takes. Nil means that the method has been checked.
	methods []string
	// A request for a target has a body in api, or is the call stored, on a response that a target keeps.
	api    *wire.API
	stored *wire.Request
	// name is a model's or a job's. It is empty for the list of models.
	name string
}

var (
	onlyPost    = []string{http.MethodPost}
	onlyGet     = []string{http.MethodGet}
	getOrDelete = []string{http.MethodGet, http.MethodDelete}
)

func (r route) allows(method string) bool {
	return r.methods == nil || slices.Contains(r.methods, method) || r.kind == toModels && method == http.MethodHead
}

func (p *Proxy) route(r *http.Request) (route, *wire.Problem) {
	path := r.URL.Path
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") || r.Method == http.MethodConnect {
		return route{}, wire.NewProblem(http.StatusUpgradeRequired, "websocket_unsupported", "WebSockets are not proxied. Send the request over HTTP.")
	}
	// A model's name may hold a slash, and is never sent on.
	asksForModels := path == wire.ModelsPath || strings.HasPrefix(path, wire.ModelsPath+"/")
	if strings.Contains(path, "..") || !asksForModels && strings.Contains(strings.ToLower(r.URL.RawPath), "%2f") {
		return route{}, wire.NewProblem(http.StatusBadRequest, "invalid_path", `The path must not hold ".." or an encoded slash.`)
	}
	if asksForModels {
		return route{kind: toModels, methods: onlyGet, name: strings.TrimPrefix(path[len(wire.ModelsPath):], "/")}, nil
	}
	path = strings.TrimSuffix(path, "/")
	if api := p.apiAt(path); api != nil {
		return route{methods: onlyPost, api: api}, nil
	}
	if id, found := strings.CutPrefix(path, jobsPath); found {
		return route{kind: toJob, methods: getOrDelete, name: id}, nil
	}
	if request, problem := wire.ResponseCall(r.Method, path, r.URL.Query()); request != nil || problem != nil {
		return route{stored: request}, problem
	}
	// Any other path would reach a provider with our key.
	served := slices.Concat(wire.Paths(), []string{wire.ResponseCallPath, jobsPath + "ID", wire.ModelsPath}, slices.Sorted(maps.Keys(p.Pass)))
	return route{}, wire.NewProblem(http.StatusNotFound, "unknown_route", "This path is not served. The routes are %s.", strings.Join(served, ", "))
}

func (p *Proxy) apiAt(path string) *wire.API {
	if api := wire.Lookup(path); api != nil {
		return api
	}
	return p.Pass[path]
}

package pipeline

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/exposure"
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
	// deployment is the model that an Azure SDK's path names, if any.
	deployment string
}

var (
	onlyPost    = []string{http.MethodPost}
	onlyGet     = []string{http.MethodGet}
	getOrDelete = []string{http.MethodGet, http.MethodDelete}
)

func (r route) allows(method string) bool {
	return r.methods == nil || slices.Contains(r.methods, method) || r.kind == toModels && method == http.MethodHead
}

// route finds what a request asks for. It leaves the request with the canonical
// path, so that classify, require and the handlers after ours know only one spelling.
func (p *Proxy) route(r *http.Request) (route, *wire.Problem) {
	path, deployment := wire.CanonicalPath(r.URL.Path)
	if p.Pass[r.URL.Path] != nil {
		path = r.URL.Path
	}
	found, problem := p.routeAt(r, path, deployment)
	if problem != nil || path == r.URL.Path {
		return found, problem
	}
	if exposure.Evades(p.Server, HandlerID, r, path) {
		return route{}, wire.NewProblem(http.StatusNotFound, "unknown_route", "This site has a rule that only the path under %s/ meets, so it serves no other spelling. Call that path.", wire.Prefix)
	}
	found.deployment, r.URL.Path, r.URL.RawPath = deployment, path, ""
	return found, nil
}

// IsRoute reports whether a path is that of a built-in route, in any spelling.
func IsRoute(path string) bool {
	path, _ = wire.CanonicalPath(path)
	under := func(parent string) bool { return strings.HasPrefix(path+"/", parent) }
	return wire.Lookup(path) != nil || under(wire.ModelsPath+"/") || under(jobsPath) || under(wire.Prefix+wire.Responses.Path+"/")
}

func (p *Proxy) routeAt(r *http.Request, path, deployment string) (route, *wire.Problem) {
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") || r.Method == http.MethodConnect {
		return route{}, wire.NewProblem(http.StatusUpgradeRequired, "websocket_unsupported", "WebSockets are not proxied. Send the request over HTTP.")
	}
	// A model's name may hold a slash, and is never sent on.
	asksForModels := path == wire.ModelsPath || strings.HasPrefix(path, wire.ModelsPath+"/")
	namesModel := asksForModels || strings.Contains(deployment, "/")
	if strings.Contains(r.URL.Path, "..") || !namesModel && strings.Contains(strings.ToLower(r.URL.RawPath), "%2f") {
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

package pipeline

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	jobsPath      = wire.Prefix + "/jobs/"
	responsesPath = wire.Prefix + "/responses/"
)

// route reads a request that is meant for a target, and answers any other itself.
func (c *call) route() *wire.Problem {
	r := c.original
	path := r.URL.Path
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") || r.Method == http.MethodConnect {
		return wire.NewProblem(http.StatusUpgradeRequired, "websocket_unsupported", "WebSockets are not proxied. Send the request over HTTP.")
	}
	// A model's name may hold a slash, and is never sent on.
	asksForModels := path == wire.ModelsPath || strings.HasPrefix(path, wire.ModelsPath+"/")
	if strings.Contains(path, "..") || !asksForModels && strings.Contains(strings.ToLower(r.URL.RawPath), "%2f") {
		return wire.NewProblem(http.StatusBadRequest, "invalid_path", `The path must not hold ".." or an encoded slash.`)
	}
	if asksForModels {
		return c.serveModels()
	}
	path = strings.TrimSuffix(path, "/")
	if api := c.apiAt(path); api != nil {
		if r.Method != http.MethodPost {
			return c.wrongMethod(http.MethodPost)
		}
		return c.read(api)
	}
	if id, found := strings.CutPrefix(path, jobsPath); found {
		return c.serveJob(id)
	}
	if request, problem := wire.ResponseCall(r.Method, path, r.URL.Query()); request != nil || problem != nil {
		c.request, c.payload.request = request, request
		return problem
	}
	// Any other path would reach a provider with our key.
	served := slices.Concat(wire.Paths(), []string{responsesPath + "ID", jobsPath + "ID", wire.ModelsPath}, slices.Sorted(maps.Keys(c.Pass)))
	return wire.NewProblem(http.StatusNotFound, "unknown_route", "This path is not served. The routes are %s.", strings.Join(served, ", "))
}

func (p *Proxy) apiAt(path string) *wire.API {
	if api := wire.Lookup(path); api != nil {
		return api
	}
	return p.Pass[path]
}

func (c *call) wrongMethod(allowed ...string) *wire.Problem {
	c.writer.Header().Set("Allow", strings.Join(allowed, ", "))
	return wire.NewProblem(http.StatusMethodNotAllowed, "method_not_allowed", "Use %s on this path.", strings.Join(allowed, " or "))
}

// callersAPI picks the shape of an error, also for a request that matches no route.
func (c *call) callersAPI() *wire.API {
	if c.request != nil {
		return c.request.API
	}
	r := c.original
	if api := wire.Lookup(r.URL.Path); api != nil {
		return api
	}
	if r.Header.Get("Anthropic-Version") != "" || strings.HasPrefix(r.URL.Path, wire.Prefix+wire.Messages.Path) {
		return wire.Messages
	}
	return wire.Chat
}

// serveModels answers from the configuration. A pattern is no name that a client could send, so it is not listed.
func (c *call) serveModels() *wire.Problem {
	r := c.original
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		return c.wrongMethod(http.MethodGet)
	}
	name := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, wire.ModelsPath), "/")
	if name == "" {
		names := slices.DeleteFunc(c.visibleModels(), func(model string) bool { return strings.HasSuffix(model, "*") })
		c.writeJSON(http.StatusOK, wire.ModelListBody(names))
		return nil
	}
	if _, served := c.Router.Pattern(name); !served || !c.mayUse(name) {
		return c.unknownModel(name)
	}
	c.writeJSON(http.StatusOK, wire.ModelBody(name))
	return nil
}

// visibleModels lists the names and patterns that are served and that the caller may use.
func (c *call) visibleModels() []string {
	models := slices.Clone(c.Config.Models)
	if c.tenant != nil {
		models = append(models, c.tenant.Models...)
	}
	slices.Sort(models)
	return slices.DeleteFunc(slices.Compact(models), func(model string) bool {
		_, served := c.Router.Pattern(model)
		return !served || !c.mayUse(model)
	})
}

func (c *call) mayUse(model string) bool { return c.tenant == nil || c.tenant.AllowsModel(model) }

func (c *call) unknownModel(name string) *wire.Problem {
	return wire.NewProblem(http.StatusNotFound, "model_not_found", "The model %.256q is not served here. The models are: %s.", name, strings.Join(c.visibleModels(), ", "))
}

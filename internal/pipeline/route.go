package pipeline

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const modelsPath = wire.Prefix + "/models"

// route finds the API that a request calls. It returns neither for the list of models.
func (p *Proxy) route(w http.ResponseWriter, r *http.Request) (*wire.API, *wire.Problem) {
	path := r.URL.Path
	if strings.EqualFold(r.Header.Get("Upgrade"), "websocket") || r.Method == http.MethodConnect {
		return nil, wire.NewProblem(http.StatusUpgradeRequired, "websocket_unsupported", "WebSockets are not proxied. Send the request over HTTP.")
	}
	// A model's name may hold a slash, and is never sent on.
	asksForModels := path == modelsPath || strings.HasPrefix(path, modelsPath+"/")
	if strings.Contains(path, "..") || !asksForModels && strings.Contains(strings.ToLower(r.URL.RawPath), "%2f") {
		return nil, wire.NewProblem(http.StatusBadRequest, "invalid_path", `The path must not hold ".." or an encoded slash.`)
	}
	if asksForModels {
		if r.Method != http.MethodGet && r.Method != http.MethodHead {
			return nil, wrongMethod(w, http.MethodGet)
		}
		return nil, nil
	}
	path = strings.TrimSuffix(path, "/")
	api := wire.Lookup(path)
	if api == nil {
		api = p.Pass[path]
	}
	switch {
	case api == nil:
		// Any other path would reach a provider with our key.
		served := slices.Concat(wire.Paths(), []string{modelsPath}, slices.Sorted(maps.Keys(p.Pass)))
		return nil, wire.NewProblem(http.StatusNotFound, "unknown_route", "This path is not served. The routes are %s.", strings.Join(served, ", "))
	case r.Method != http.MethodPost:
		return nil, wrongMethod(w, http.MethodPost)
	}
	return api, nil
}

func wrongMethod(w http.ResponseWriter, allowed string) *wire.Problem {
	w.Header().Set("Allow", allowed)
	return wire.NewProblem(http.StatusMethodNotAllowed, "method_not_allowed", "Use %s on this path.", allowed)
}

// callersAPI picks the shape of an error for a request that may match no route.
func callersAPI(r *http.Request) *wire.API {
	if api := wire.Lookup(r.URL.Path); api != nil {
		return api
	}
	if r.Header.Get("Anthropic-Version") != "" || strings.HasPrefix(r.URL.Path, wire.Prefix+wire.Messages.Path) {
		return wire.Messages
	}
	return wire.Chat
}

// serveModels answers from the configuration. A pattern is no name that a client could send, so it is not listed.
func (p *Proxy) serveModels(w http.ResponseWriter, r *http.Request) *wire.Problem {
	name := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, modelsPath), "/")
	if name == "" {
		names := slices.DeleteFunc(slices.Clone(p.Config.Models), func(model string) bool { return strings.HasSuffix(model, "*") })
		writeJSON(w, http.StatusOK, wire.ModelListBody(names))
		return nil
	}
	for _, model := range p.Config.Models {
		if prefix, wild := strings.CutSuffix(model, "*"); name == model || wild && strings.HasPrefix(name, prefix) {
			writeJSON(w, http.StatusOK, wire.ModelBody(name))
			return nil
		}
	}
	return p.unknownModel(name)
}

func (p *Proxy) unknownModel(name string) *wire.Problem {
	return wire.NewProblem(http.StatusNotFound, "model_not_found", "The model %.256q is not served here. The models are: %s.", name, strings.Join(p.Config.Models, ", "))
}

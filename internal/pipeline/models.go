package pipeline

import (
	"net/http"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// serveModels answers from the configuration, for one model or with no name for all.
func (g *Gateway) serveModels(reply *reply, caller caller, name string) *wire.Problem {
	if name == "" {
		// A pattern is no name that a client could send.
		names := slices.DeleteFunc(g.visibleModels(caller), func(model string) bool { return strings.HasSuffix(model, "*") })
		reply.send(http.StatusOK, nil, wire.ModelListBody(names))
		return nil
	}
	if !g.serves(caller, name) {
		return g.unknownModel(caller, name)
	}
	reply.send(http.StatusOK, nil, wire.ModelBody(name))
	return nil
}

func (g *Gateway) serves(caller caller, model string) bool {
	_, served := g.Router.Pattern(model)
	return served && caller.mayUse(model)
}

// visibleModels lists the names and patterns that are served and that the caller may use.
func (g *Gateway) visibleModels(caller caller) []string {
	models := slices.Clone(g.Config.Models)
	if caller.tenant != nil {
		models = append(models, caller.tenant.Models...)
	}
	slices.Sort(models)
	return slices.DeleteFunc(slices.Compact(models), func(model string) bool { return !g.serves(caller, model) })
}

func (g *Gateway) unknownModel(caller caller, name string) *wire.Problem {
	return wire.NewProblem(http.StatusNotFound, "model_not_found", "The model %.256q is not served here. The models are: %s.", name, strings.Join(g.visibleModels(caller), ", "))
}

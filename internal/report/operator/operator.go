// Package operator serves the routes under /llm_failover/ on Caddy's admin endpoint.
package operator

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/admission"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/history"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/incident"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/status"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/upstream"
)

// Prefix starts the path of every route.
const Prefix = "/llm_failover/"

// Backend is the accepted configuration. An error of its own gives 500, unless it wraps one made by Errorf.
type Backend interface {
	Status(now time.Time) status.Report
	// Explain judges a client's request as it would arrive, and sends nothing.
	// The query parameters `tenant` and `class` stand in for a key and for the rules.
	Explain(r *http.Request) (status.Explanation, error)
	// Drain is called only with a configured target's name.
	Drain(ctx context.Context, target string, drained bool) error
	// Faults is nil unless the configuration allows injection.
	Faults() *upstream.Faults
	History() *history.History
	// Incidents gives the newest first. With an error, it still gives those that it has.
	Incidents(ctx context.Context) ([]incident.Report, error)
	// Decide sends a decision that was made here to the log, the events app and the history.
	Decide(admission.Decision)
}

// Errorf makes an error that gives an HTTP status. Its text is logged, so it must hold no key or prompt.
func Errorf(httpStatus int, format string, args ...any) error {
	return caddy.APIError{HTTPStatus: httpStatus, Err: fmt.Errorf(format, args...)}
}

// call is one request to a route.
type call struct {
	backend Backend
	w       http.ResponseWriter
	r       *http.Request
	// name is the part of the path that stands for NAME or ID.
	name string
}

// methods maps each method of a route to its handler.
type methods map[string]func(call) error

var routes = map[string]methods{
	"status":             {http.MethodGet: call.status},
	"decisions":          {http.MethodGet: call.decisions},
	"incidents":          {http.MethodGet: call.incidents},
	"requests":           {http.MethodGet: call.requests},
	"requests/ID":        {http.MethodGet: call.request},
	"explain":            {http.MethodPost: call.explain},
	"targets/NAME/drain": {http.MethodPost: call.drain, http.MethodDelete: call.drain},
	"targets/NAME/fault": {http.MethodPost: call.injectFault, http.MethodDelete: call.clearFault},
}

// Handler serves everything under Prefix. current gives false while no configuration has the app.
func Handler(current func() (Backend, bool)) caddy.AdminHandler {
	return caddy.AdminHandlerFunc(func(w http.ResponseWriter, r *http.Request) error {
		err := serve(w, r, current)
		// Caddy finds the status only in an error that is not wrapped.
		if refusal, ok := errors.AsType[caddy.APIError](err); ok {
			return caddy.APIError{HTTPStatus: refusal.HTTPStatus, Err: err}
		}
		return err
	})
}

func serve(w http.ResponseWriter, r *http.Request, current func() (Backend, bool)) error {
	route, name := match(r.URL.Path)
	if route == nil {
		return Errorf(http.StatusNotFound, "there is no such route; those under %s are %s", Prefix, strings.Join(slices.Sorted(maps.Keys(routes)), ", "))
	}
	handle := route[r.Method]
	if handle == nil {
		allowed := slices.Sorted(maps.Keys(route))
		w.Header().Set("Allow", strings.Join(allowed, ", "))
		return Errorf(http.StatusMethodNotAllowed, "this route does not take %s; use %s", r.Method, strings.Join(allowed, " or "))
	}
	backend, ok := current()
	if !ok {
		return Errorf(http.StatusServiceUnavailable, "the running configuration has no llm_failover app; load one that has the llm_failover global option")
	}
	return handle(call{backend, w, r, name})
}

func match(path string) (route methods, name string) {
	parts := strings.Split(strings.TrimSuffix(strings.TrimPrefix(path, Prefix), "/"), "/")
	if len(parts) > 1 {
		name, parts[1] = parts[1], "NAME"
		if parts[0] == "requests" {
			parts[1] = "ID"
		}
	}
	return routes[strings.Join(parts, "/")], name
}

func (c call) reply(value any) error {
	body, err := json.Marshal(value)
	if err != nil {
		return err
	}
	c.w.Header().Set("Content-Type", "application/json")
	// A caller that has left cannot be told.
	_, _ = c.w.Write(append(body, '\n'))
	return nil
}

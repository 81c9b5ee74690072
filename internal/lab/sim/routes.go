package sim

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"
)

func (r *Region) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST /v1/chat/completions", r.inference(func() api { return chat{} }))
	mux.Handle("POST /v1/completions", r.inference(func() api { return completions{} }))
	mux.Handle("POST /v1/responses", r.inference(func() api { return new(responses) }))
	mux.Handle("POST /v1/responses/compact", r.inference(func() api { return compaction{} }))
	mux.Handle("POST /v1/messages", r.inference(func() api { return messages{} }))
	mux.Handle("POST /v1/embeddings", r.inference(func() api { return embeddings{} }))
	mux.HandleFunc("POST /v1/messages/count_tokens", r.countTokens)
	mux.Handle("GET /v1/models", r.distant(r.listModels))
	mux.Handle("GET /health", r.distant(func(http.ResponseWriter, *http.Request) {}))
	if r.opts.Gauges {
		mux.Handle("GET /metrics", r.distant(r.gauges))
	}
	mux.Handle("/", r.distant(func(w http.ResponseWriter, _ *http.Request) {
		fail(w, openAI{}, http.StatusNotFound, "There is no such route.")
	}))
	return mux
}

// networkDelay charges the whole round trip up front, which looks the same
// from the client's side as half in each direction.
func (r *Region) networkDelay(c *connection) time.Duration {
	if c.used {
		return r.opts.RoundTrip
	}
	c.used = true
	return r.opts.RoundTrip + r.opts.ConnectCost
}

func (r *Region) distant(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		if r.work(req.Context(), r.networkDelay(connectionOf(req))) == nil {
			next(w, req)
		}
	}
}

func (r *Region) authorize(w http.ResponseWriter, req *http.Request, format errorFormat) bool {
	key, h := r.opts.APIKey, req.Header
	if key == "" || h.Get("Authorization") == "Bearer "+key || h.Get("X-Api-Key") == key || h.Get("Api-Key") == key {
		return true
	}
	fail(w, format, http.StatusUnauthorized, "The API key is missing or wrong.")
	return false
}

// accept reports whether the request can be served, and answers it if not.
func (r *Region) accept(w http.ResponseWriter, req *http.Request, format errorFormat, in request) bool {
	if !r.authorize(w, req, format) {
		return false
	}
	if problem := in.problem(); problem != "" {
		fail(w, format, http.StatusBadRequest, problem)
		return false
	}
	if r.opts.Signs && !r.signed(in) {
		fail(w, format, http.StatusBadRequest, foreignSignatureMessage)
		return false
	}
	if len(r.opts.Models) > 0 && !slices.Contains(r.opts.Models, in.model) {
		fail(w, format, http.StatusNotFound, fmt.Sprintf("The model %q does not exist.", in.model))
		return false
	}
	return true
}

func (r *Region) listModels(w http.ResponseWriter, req *http.Request) {
	if !r.authorize(w, req, openAI{}) {
		return
	}
	type model struct {
		ID      string `json:"id"`
		Object  string `json:"object"`
		Created int64  `json:"created"`
		OwnedBy string `json:"owned_by"`
	}
	names := r.opts.Models
	if len(names) == 0 {
		names = []string{DefaultModel}
	}
	models := make([]model, len(names))
	for i, name := range names {
		models[i] = model{ID: name, Object: "model", OwnedBy: r.opts.Name}
	}
	reply(w, http.StatusOK, encode(struct {
		Object string  `json:"object"`
		Data   []model `json:"data"`
	}{"list", models}))
}

func (r *Region) gauges(w http.ResponseWriter, _ *http.Request) {
	running, waiting, _ := r.slots.load()
	var usage float64
	if r.opts.Slots > 0 {
		usage = float64(running) / float64(r.opts.Slots)
	}
	model := DefaultModel
	if len(r.opts.Models) > 0 {
		model = r.opts.Models[0]
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	gauge := func(name string, value float64) {
		send(w, fmt.Appendf(nil, "# TYPE vllm:%[1]s gauge\nvllm:%[1]s{engine=\"0\",model_name=%[2]q} %[3]g\n", name, model, value))
	}
	gauge("num_requests_running", float64(running))
	gauge("num_requests_waiting", float64(waiting))
	gauge("kv_cache_usage_perc", usage)
}

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

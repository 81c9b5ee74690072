package cli

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/report/page"
)

// buttons serves the demo's copy of the status page, and what its buttons call.
func buttons(b *board) http.Handler {
	answer := func(w http.ResponseWriter, err error) {
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(b.view()) // only a reader who has left can fail it
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", page.ServeDemo)
	mux.HandleFunc("GET /demo/regions", func(w http.ResponseWriter, _ *http.Request) { answer(w, nil) })
	mux.HandleFunc("POST /demo/regions/{region}/{condition}", func(w http.ResponseWriter, r *http.Request) {
		answer(w, b.press(r.PathValue("region"), r.PathValue("condition")))
	})
	mux.HandleFunc("POST /demo/script", func(w http.ResponseWriter, _ *http.Request) { answer(w, b.resume()) })
	return http.NewCrossOriginProtection().Handler(refuseDomainNames(mux))
}

// refuseDomainNames keeps out a site that points its own name at this machine,
// and so counts as the same origin.
func refuseDomainNames(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host := (&url.URL{Host: r.Host}).Hostname()
		if _, err := netip.ParseAddr(host); err != nil && host != "localhost" && r.Method == http.MethodPost {
			http.Error(w, "the buttons work only when the page is opened by IP address or as localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

package exposure

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// Pages says which web pages may call a handler. A page acts with its visitor's
// address, login and certificate, so none of those shows that the visitor meant the call.
type Pages struct {
	// Origins are those that the operator admits, as browsers write them.
	Origins []string
	// TrustHost says that a request's Host cannot be a stranger's name for this
	// address, since the site names its hosts, or asks for a login that browsers keep by host.
	TrustHost bool
}

// Foreign reports whether a page that is not admitted, not on the visitor's machine and not the site's own made the request.
func (p Pages) Foreign(r *http.Request) bool {
	origin := r.Header.Get("Origin")
	if origin == "" {
		// Browsers leave it out only of a GET or HEAD, whose answer no other origin can read.
		return p.Rebound(r) && !p.admits("http://"+strings.ToLower(r.Host))
	}
	page, err := url.Parse(origin)
	switch {
	case p.admits(origin):
		return false
	case err != nil || page.Scheme != "http" && page.Scheme != "https":
		return true
	case isLoopback(page.Hostname()):
		return false
	}
	return !strings.EqualFold(page.Host, r.Host) || page.Scheme == "http" && !p.trustsHostOf(r)
}

// Rebound reports whether a browser asks under a name that a stranger may have
// pointed at this address (DNS rebinding). Programs may use any name.
func (p Pages) Rebound(r *http.Request) bool {
	// A page can empty this header, but not remove it.
	_, hasLanguage := r.Header["Accept-Language"]
	fromBrowser := hasLanguage && strings.HasPrefix(r.UserAgent(), "Mozilla/")
	// Browsers send this only over HTTPS, which may have ended at a proxy in front, or to their own machine.
	secure := r.Header.Get("Sec-Fetch-Site") != ""
	return fromBrowser && !secure && !p.trustsHostOf(r)
}

func (p Pages) trustsHostOf(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	_, notAnIP := netip.ParseAddr(host)
	return p.TrustHost || r.TLS != nil || notAnIP == nil || isLoopback(host)
}

func (p Pages) admits(origin string) bool {
	return slices.Contains(p.Origins, origin) || slices.Contains(p.Origins, config.AnyOrigin)
}

// exposedHeaders are those that the proxy adds or that SDKs act on. A wildcard would not work with a login.
const exposedHeaders = "LLM-Target, LLM-Region, LLM-Class, LLM-Attempts, LLM-Request-Id, LLM-Degraded, " +
	"LLM-Translated, LLM-Estimated, LLM-Passed-Over, " +
	"Location, Preference-Applied, Retry-After, Retry-After-Ms, X-Should-Retry, X-Request-Id, Request-Id"

// Share lets an admitted page read the answer. It reports whether the request was that page's preflight, which it has answered.
func (p Pages) Share(w http.ResponseWriter, r *http.Request) (answered bool) {
	if len(p.Origins) == 0 {
		return false
	}
	header, origin := w.Header(), r.Header.Get("Origin")
	header.Add("Vary", "Origin")
	switch {
	case origin == "" || !p.admits(origin):
		return false
	case slices.Contains(p.Origins, origin):
		header.Set("Access-Control-Allow-Origin", origin)
		header.Set("Access-Control-Allow-Credentials", "true")
	default:
		header.Set("Access-Control-Allow-Origin", config.AnyOrigin)
	}
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		header.Set("Access-Control-Expose-Headers", exposedHeaders)
		return false
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	// SDKs send headers of their own, of which only a known few go on to a target.
	header["Access-Control-Allow-Headers"] = r.Header.Values("Access-Control-Request-Headers")
	header.Set("Access-Control-Max-Age", "600")
	w.WriteHeader(http.StatusNoContent)
	return true
}

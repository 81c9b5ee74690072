package config

import "slices"

// KeyHolder names a target that the proxy calls with a credential of the operator's, if there is one.
func (r *Resolved) KeyHolder() (name string, found bool) {
	for _, name := range sortedKeys(r.Endpoints) {
		if r.Endpoints[name].holdsCredential() {
			return name, true
		}
	}
	return "", false
}

// OnlyPassthrough reports whether every target needs the caller's own key, and nothing of the operator's.
func (r *Resolved) OnlyPassthrough() bool {
	for _, endpoint := range r.Endpoints {
		if !endpoint.Passthrough || endpoint.holdsCredential() {
			return false
		}
	}
	return true
}

// plainHeaders are known to hold no credential. A gateway may take its key in any other.
var plainHeaders = append([]string{"Host", "Openai-Organization", "Openai-Project", "Http-Referer", "X-Title"}, ForwardedHeaders...)

func (e *Endpoint) holdsCredential() bool {
	query := e.URL.Query()
	query.Del("api-version")
	return e.Key != nil || e.Credentials != nil || len(query) > 0 || e.hasClientCertificate() ||
		slices.ContainsFunc(e.Headers, func(h Header) bool { return !slices.Contains(plainHeaders, h.Name) })
}

func (e *Endpoint) hasClientCertificate() bool {
	return e.Transport != nil && e.Transport.TLS != nil && e.Transport.TLS.ClientCertificateFile+e.Transport.TLS.ClientCertificateAutomate != ""
}

package config

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/modules/caddyhttp/headers"
	"golang.org/x/net/http/httpguts"
)

const authorization, bearer = "Authorization", "bearer"

// managedHeaders frame the request or encode the answer, which the proxy must be able to read.
var managedHeaders = []string{
	"Accept-Encoding", "Connection", "Content-Encoding", "Content-Length", "Expect",
	"Keep-Alive", "Proxy-Connection", "Te", "Trailer", "Transfer-Encoding", "Upgrade",
}

// SDKKeyHeaders are the request headers in which the SDKs send a key.
// Authorization is read last, since Caddy's own authentication may be using it.
var SDKKeyHeaders = []string{"X-Api-Key", "Api-Key", authorization}

// APIKeyHeaders are those of them that hold nothing else.
var APIKeyHeaders = SDKKeyHeaders[:2]

// ForwardedHeaders lists the client's headers that go on to a target. Keys, cookies and addresses never do.
var ForwardedHeaders = []string{
	"Accept", "User-Agent", "Cache-Control", "Anthropic-Version", "Anthropic-Beta", "Openai-Beta", "Traceparent", "Tracestate",
}

// readHeaders are those of a request that already mean something to the proxy.
var readHeaders = []string{"Host", "Content-Type", "X-Failover", "Prefer", "Idempotency-Key"}

func (c checker) clientKeyHeader(written string) string {
	if written == "" {
		return ""
	}
	name := c.headerName(written)
	switch {
	case slices.Contains(ForwardedHeaders, name):
		c.failf("client_key_header is %s, which is forwarded to targets; use a header for tenants' keys alone, such as X-Tenant-Key", name)
	case slices.Contains(readHeaders, name):
		c.failf("client_key_header is %s, which has another use; use a header for tenants' keys alone, such as X-Tenant-Key", name)
	}
	return name
}

// headerName returns the canonical name. An invalid one is not shown, as it may be a whole "Name: key" line.
func (c checker) headerName(name string) string {
	canonical := http.CanonicalHeaderKey(name)
	switch {
	case !httpguts.ValidHeaderFieldName(name) || strings.IndexAny(name, "+-") == 0:
		c.failf("%s has an invalid header name; write it as in X-Team, with no colon, space or leading sign", c.field)
	case slices.Contains(managedHeaders, canonical):
		c.failf("%s %s would break requests, as the proxy manages that header; remove it", c.field, canonical)
	}
	return canonical
}

func (c checker) authHeader(auth string) string {
	if auth == "" {
		return ""
	}
	if strings.EqualFold(auth, bearer) {
		return authorization
	}
	if signingScheme.MatchString(auth) {
		c.failf("auth is %q, which would be taken for a header's name; for a cloud's own signing or tokens, use credentials aws, google or azure", auth)
	}
	name := c.headerName(auth)
	if slices.Contains([]string{"None", "Off", "Basic", "Host"}, name) {
		c.failf("auth is %q; use bearer or the name of the key's header, and leave out api_key to send no key", auth)
	}
	return name
}

func (c checker) apiKey(written, authHeader string) *Secret {
	switch {
	case written == "":
		return nil
	case authHeader == authorization && hasBearerPrefix(written):
		c.failf(`api_key starts with "Bearer", which the proxy adds; give only the key`)
	}
	return c.secret(written)
}

func hasBearerPrefix(key string) bool { return strings.HasPrefix(strings.ToLower(key), "bearer ") }

// secret returns an empty secret after a mistake, and when the environment must not be read.
func (c checker) secret(written string) *Secret {
	parts, err := parseTemplate(strings.TrimSpace(written))
	switch {
	case err != nil:
		c.failf("%s %v", c.field, err)
	case strings.TrimSpace(written) == "":
		c.failf("%s is empty; give it a value", c.field)
	case c.live:
		secret, err := parts.load()
		if err == nil {
			return secret
		}
		c.failf("%s: %v", c.field, err)
	}
	return new(Secret)
}

// headers needs the endpoint's Key, Credentials, Passthrough and AuthHeader to be set.
func (c checker) headers(written map[string]string, endpoint *Endpoint) []Header {
	var resolved []Header
	for _, key := range sortedKeys(written) {
		at := c.key(key)
		name := at.called("header").headerName(key)
		if slices.ContainsFunc(resolved, func(earlier Header) bool { return earlier.Name == name }) {
			at.failf("header %s is set twice; remove one", name)
		}
		if (endpoint.Key != nil || endpoint.Passthrough) && name == endpoint.AuthHeader {
			at.failf("header %s is where api_key goes; remove one of them, or change auth", name)
		}
		if endpoint.Credentials != nil && name == authorization {
			at.failf("header %s is where credentials go; remove one of them", name)
		}
		resolved = append(resolved, Header{Name: name, Value: at.called("header " + name).secret(written[key])})
	}
	return resolved
}

var credentialHeader = regexp.MustCompile(`(?i)authorization|api[-_]?key|subscription-key|secret|^cookie$|-(auth|token)$`)

// CheckHeaderUp refuses operations that would send one credential to every
// provider. Deleting such a header is fine, and so is a nil ops.
func CheckHeaderUp(ops *headers.HeaderOps) error {
	if ops == nil {
		return nil
	}
	for _, name := range slices.Concat(sortedKeys(ops.Set), sortedKeys(ops.Add), sortedKeys(ops.Replace)) {
		if credentialHeader.MatchString(name) {
			return fmt.Errorf("header_up %s would send a credential to every provider; use api_key or header in the target that needs it",
				http.CanonicalHeaderKey(name))
		}
	}
	return nil
}

package config

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// url expands and checks a URL. The result is empty after a mistake, and when
// it depends on an environment that must not be read.
func (c checker) url(written string) *url.URL {
	text, known := c.expandURL(written)
	if !known {
		return new(url.URL)
	}
	// The parser's own error would repeat the whole URL.
	u, err := url.Parse(text)
	switch {
	case err == nil && u.User != nil:
		c.failf("%s holds a user name or password; remove it, and use api_key or header", c.field)
	case err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "":
		c.failf("%s is %s; use a full http:// or https:// URL, such as http://10.0.0.5:8000/v1", c.field, showURL(written))
	case !validPort(u.Port()):
		c.failf("%s is %s; use a port from 1 to 65535", c.field, showURL(written))
	case strings.ContainsAny(text, "# "):
		c.failf("%s has a space or a #; remove it, or write it as %%20 or %%23", c.field)
	default:
		return u
	}
	return new(url.URL)
}

func (c checker) expandURL(written string) (text string, known bool) {
	if parts, _ := parseTemplate(written); slices.ContainsFunc(parts, func(p part) bool { return p.kind == fromFile }) {
		c.failf("%s has a {file.PATH} placeholder; only {env.NAME} works in a URL", c.field)
		return "", false
	}
	return c.expand(written)
}

// expand reads a value's placeholders once. The text is not known after a
// mistake, or when it depends on an environment that must not be read.
func (c checker) expand(written string) (text string, known bool) {
	parts, err := parseTemplate(written)
	if err != nil {
		c.failf("%s %v", c.field, err)
		return "", false
	}
	if !c.live && len(parts) > 1 {
		return "", false
	}
	secret, err := parts.load()
	if err != nil {
		c.failf("%s: %v", c.field, err)
		return "", false
	}
	return secret.Value(), true
}

func validPort(port string) bool {
	number, err := strconv.ParseUint(port, 10, 16)
	return port == "" || (err == nil && number > 0)
}

// baseURL is url for an address to which the APIs' paths are added.
func (c checker) baseURL(written string) *url.URL {
	u := c.url(written)
	u.Path, u.RawPath = strings.TrimRight(u.Path, "/"), strings.TrimRight(u.RawPath, "/")
	ending := u.Path
	if u.Host == "" {
		ending, _, _ = strings.Cut(written, "?")
		ending = strings.TrimRight(ending, "/")
	}
	// Chat comes before completions, so the longer ending is the one named.
	for _, route := range append(wire.Paths(), wire.ModelsPath) {
		route = strings.TrimPrefix(route, wire.Prefix)
		// Azure AI Foundry has a base URL that ends in a bare /models.
		if strings.HasSuffix(ending, route) && (route != "/models" || strings.HasSuffix(ending, wire.ModelsPath)) {
			c.failf("%s %s ends in %s; remove that, as the proxy adds each API's path", c.field, showURL(written), route)
		}
	}
	return u
}

// showURL quotes a URL as written, less the parts that may be secret.
func showURL(written string) string {
	if strings.Contains(written, "@") {
		return "(not shown, as it may hold a password)"
	}
	if end := strings.IndexAny(written, "?#"); end >= 0 {
		written = written[:end]
	}
	return strconv.Quote(written)
}

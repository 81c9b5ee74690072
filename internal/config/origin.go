package config

import (
	"errors"
	"net/url"
	"strings"

	"golang.org/x/net/idna"
)

// AnyOrigin admits every web page.
const AnyOrigin = "*"

var defaultPorts = map[string]string{"http": ":80", "https": ":443"}

// ParseOrigin spells an origin as browsers send it. Its errors continue a sentence that starts with the value.
func ParseOrigin(written string) (string, error) {
	if written == AnyOrigin {
		return written, nil
	}
	page, err := url.Parse(written)
	switch {
	case strings.ContainsAny(written, "*{},"):
		return "", errors.New("holds a wildcard, a placeholder or a comma; write each origin in full, with spaces between them")
	case err != nil || page.Scheme == "" || page.Hostname() == "":
		return "", errors.New("is no origin; write a scheme and a host, as in https://chat.example.com")
	case page.User != nil || page.Path != "" && page.Path != "/" || page.RawQuery != "" || page.Fragment != "":
		return "", errors.New("is more than an origin, and browsers do not say which page of a site calls; keep only the scheme, the host and any port")
	}
	host, err := idna.ToASCII(strings.ToLower(strings.TrimSuffix(page.Host, defaultPorts[page.Scheme])))
	if err != nil {
		return "", errors.New("has an invalid host name; copy it from the browser's address bar")
	}
	return page.Scheme + "://" + host, nil
}

func (c checker) origin(written string) {
	if _, err := ParseOrigin(written); err != nil {
		c.failf("origins has %s, which %v", showURL(written), err)
	}
}

package upstream

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
)

// secrets are the credentials sent with one call. Providers echo them in errors.
type secrets []string

// shortestSecret keeps a dummy key such as "x" from mangling every error.
const shortestSecret = 6

func (s secrets) with(value string) secrets {
	if value = strings.TrimPrefix(value, "Bearer "); len(value) < shortestSecret {
		return s
	}
	return append(s, value)
}

func (s secrets) scrub(text []byte) []byte {
	for _, secret := range s {
		// Some JSON encoders escape the slashes of a base64 key.
		for _, form := range []string{secret, strings.ReplaceAll(secret, "/", `\/`)} {
			text = bytes.ReplaceAll(text, []byte(form), []byte("[redacted]"))
		}
	}
	return text
}

func (s secrets) appearIn(text string) bool {
	return slices.ContainsFunc(s, func(secret string) bool { return strings.Contains(text, secret) })
}

func namesCredential(name string) bool {
	return mentions(strings.ToLower(name), "auth", "key", "token", "secret", "sig", "password")
}

func mentions(name string, words ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(name, word) })
}

// cleanHeader drops what identifies our account at the provider, what is the
// provider's policy for its own origin, and what describes bytes that we reframe.
func (s secrets) cleanHeader(header http.Header) {
	for name, values := range header {
		switch name {
		case "Content-Length", "Content-Encoding", "Location", "Strict-Transport-Security", "Nel", "Report-To", "Server", "Trailer":
			delete(header, name)
		case "Content-Type", "Date", "Cache-Control", "Connection":
			// Nearly every response has these, and they name nobody.
		default:
			if namesAccount(name) || strings.HasPrefix(name, "Llm-") || slices.ContainsFunc(values, s.appearIn) {
				delete(header, name)
			}
		}
	}
}

func namesAccount(name string) bool {
	return mentions(name, "Cookie", "Organization", "Project", "Account", "Workspace", "Tenant", "Auth", "Api-Key", "Azureml-", "X-Ms-Deployment", "Access-Control-")
}

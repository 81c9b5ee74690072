package credential

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"unicode"

	"github.com/tidwall/gjson"
)

// longestReason bounds, in bytes, what is repeated of a library's error.
const longestReason = 400

var (
	// quotedOutput is where a library's error goes on to quote a response, or a program's output.
	quotedOutput = regexp.MustCompile(`(?s)[{<].*|(?i:response|output):.*`)
	// tokenLike is too long a run to be a word, a host's label or a folder's name.
	tokenLike = regexp.MustCompile(`[\w+=~%-]{40,}[\w+=~%./-]*|\b(eyJ|ya29\.)[\w.-]+`)
	errorCode = regexp.MustCompile(`^[A-Za-z][A-Za-z_.]{2,47}$`)
)

// sanitized keeps of a library's error one line that is fit for a log or a status page.
func sanitized(err error) error {
	text := tokenLike.ReplaceAllString(quotedOutput.ReplaceAllString(err.Error(), ""), "[redacted]")
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	text = strings.TrimRight(strings.Join(words, " "), ": ")
	return errors.New(strings.ToValidUTF8(text[:min(len(text), longestReason)], ""))
}

// refusal describes a token service's error by its code alone: its message may repeat what was sent.
func refusal(service string, status int, code string) error {
	if errorCode.MatchString(code) {
		return fmt.Errorf("%s answered %d %s", service, status, code)
	}
	return fmt.Errorf("%s answered %d", service, status)
}

// oauthClient carries one fetch's requests, and remembers how a token service refused.
type oauthClient struct {
	refusal atomic.Pointer[error]
}

func (c *oauthClient) http() *http.Client { return &http.Client{Transport: c} }

// RoundTrip implements http.RoundTripper.
func (c *oauthClient) RoundTrip(request *http.Request) (*http.Response, error) {
	const longestBody = 64 << 10
	c.refusal.Store(nil)
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	body, _ := io.ReadAll(io.LimitReader(response.Body, longestBody)) // a cut error still has its status
	_ = response.Body.Close()
	response.Body = io.NopCloser(bytes.NewReader(body))
	code := gjson.GetBytes(body, "error").Str + gjson.GetBytes(body, "error.status").Str
	refused := refusal(request.URL.Host, response.StatusCode, code)
	if number := gjson.GetBytes(body, "error_codes.0").Uint(); number > 0 {
		refused = fmt.Errorf("%w (AADSTS%d)", refused, number)
	}
	c.refusal.Store(&refused)
	return response, nil
}

// reason says why a fetch through this client failed.
func (c *oauthClient) reason(err error) error {
	if refused := c.refusal.Load(); refused != nil {
		return *refused
	}
	return sanitized(err)
}

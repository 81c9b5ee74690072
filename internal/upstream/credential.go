package upstream

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/caddyserver/caddy/v2"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/credential"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// sources keeps tokens across reloads, and shares them among targets with the same settings.
var sources = caddy.NewUsagePool()

// errNoCredential wraps the reason for which a call could not be authorized.
var errNoCredential = errors.New("no credential")

func acquireSource(settings *config.Credentials) (source *credential.Source, release func() error) {
	if settings == nil {
		return nil, func() error { return nil }
	}
	key := sha256.Sum256([]byte(settings.Identity()))
	value, _, _ := sources.LoadOrNew(key, func() (caddy.Destructor, error) { return credential.NewSource(*settings), nil })
	return value.(*credential.Source), func() error {
		_, err := sources.Delete(key)
		return err
	}
}

// HoldCredential waits for the endpoint's credential, and keeps it for any client that is made before release.
func HoldCredential(ctx context.Context, endpoint *config.Endpoint) (release func() error, err error) {
	source, release := acquireSource(endpoint.Credentials)
	if source == nil {
		return release, nil
	}
	if err := source.Ready(ctx); err != nil {
		return nil, errors.Join(err, release())
	}
	return release, nil
}

// CredentialProblem says why the target's credential cannot be had, or is empty. The first call starts fetching it.
func (c *Client) CredentialProblem() string {
	if c.source == nil {
		return ""
	}
	if err := c.source.Problem(); err != nil {
		return fmt.Sprintf("its %s credential cannot be had: %v", c.Credentials.Cloud, err)
	}
	return ""
}

// authorize gives a request without a body the target's token, if there is one to give.
func (c *Client) authorize(request *http.Request) error {
	if c.source == nil {
		return nil
	}
	token, err := c.source.Token(request.Context())
	if err != nil {
		return fmt.Errorf("%w: %w", errNoCredential, err)
	}
	return token.Authorize(request, nil)
}

// sendAuthorized sends the request with the target's token, and once more if that is refused and another can be had.
func (x *exchange) sendAuthorized(request *http.Request) (*http.Response, error) {
	source := x.client.source
	if source == nil {
		return x.roundTrip(request)
	}
	token, err := source.Token(x.ctx)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoCredential, err)
	}
	response, err := x.sendWith(token, request)
	if err != nil || !x.refusesToken(response) {
		return response, err
	}
	token = source.Replace(x.ctx, token)
	if token == nil {
		return response, nil
	}
	_ = response.Body.Close() // the repeat's answer takes its place
	return x.sendWith(token, x.repeat(request))
}

func (x *exchange) sendWith(token *credential.Token, request *http.Request) (*http.Response, error) {
	for _, secret := range token.Secrets {
		x.secrets = x.secrets.with(secret)
	}
	if err := token.Authorize(request, x.sent.pieces); err != nil {
		return nil, err
	}
	response, err := x.roundTrip(request)
	if err == nil && response.StatusCode < http.StatusBadRequest {
		token.Accepted()
	}
	return response, err
}

// refusesToken looks into an error, and leaves its body to be read again.
func (x *exchange) refusesToken(response *http.Response) bool {
	if response.StatusCode < http.StatusBadRequest || response.StatusCode > http.StatusForbidden {
		return false
	}
	const enough = 16 << 10
	defer time.AfterFunc(errorBodyTime, func() { x.cancel(ErrStalled) }).Stop()
	opening, _ := io.ReadAll(io.LimitReader(response.Body, enough)) // a cut error still has its status
	response.Body = readCloser{io.MultiReader(bytes.NewReader(opening), response.Body), response.Body}
	return x.client.Provider.ReadError(response.StatusCode, response.Header, opening, time.Now()).Cause == wire.BadKey
}

type readCloser struct {
	io.Reader
	io.Closer
}

package credential

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

func fetchGoogle(ctx context.Context, settings config.Credentials) (*Token, error) {
	client := new(oauthClient)
	// The library's own log, which a variable turns on, would show tokens.
	options := &credentials.DetectOptions{Scopes: []string{settings.Audience}, Client: client.http(), Logger: slog.New(slog.DiscardHandler)}
	source, err := googleSource(settings.File, options)
	if err != nil {
		return nil, sanitized(err)
	}
	token, err := source.Token(ctx)
	if err != nil {
		return nil, client.reason(err)
	}
	return bearerToken(token.Value, token.Expiry), nil
}

func googleSource(file string, options *credentials.DetectOptions) (*auth.Credentials, error) {
	if file == "" {
		return credentials.DetectDefault(options)
	}
	contents, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	contents = bytes.TrimPrefix(contents, []byte("\uFEFF"))
	kind := gjson.GetBytes(contents, "type").Str
	if kind == "" {
		return nil, fmt.Errorf("%s is not a Google credentials file: it is not JSON with a type", file)
	}
	return credentials.NewCredentialsFromJSON(credentials.CredType(kind), contents, options)
}

package credential

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"maps"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/processcreds"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

// roleSession names the proxy in CloudTrail.
const roleSession = "caddy-llm-failover"

var errNoRegion = errors.New("no AWS region is known; add region to the credentials block")

func fetchAWS(ctx context.Context, settings config.Credentials) (*Token, error) {
	options := []func(*awsconfig.LoadOptions) error{
		awsconfig.WithHTTPClient(awsClient()), awsconfig.WithLogger(logging.Nop{}), awsconfig.WithRetryMaxAttempts(1),
		awsconfig.WithRegion(settings.Region), awsconfig.WithSharedConfigProfile(settings.Profile),
	}
	if settings.File != "" {
		// The environment's keys outrank every profile but one that is named.
		options = append(options, awsconfig.WithSharedCredentialsFiles([]string{settings.File}),
			awsconfig.WithSharedConfigProfile(cmp.Or(settings.Profile, awsconfig.DefaultSharedConfigProfile)))
	}
	chain, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return nil, awsReason(err)
	}
	if chain.Region == "" {
		return nil, errNoRegion
	}
	source := chain.Credentials
	if settings.Role != "" {
		source = stscreds.NewAssumeRoleProvider(sts.NewFromConfig(chain), settings.Role, func(role *stscreds.AssumeRoleOptions) {
			role.RoleSessionName, role.Duration = roleSession, time.Hour
			if settings.ExternalID != "" {
				role.ExternalID = &settings.ExternalID
			}
		})
	}
	keys, err := source.Retrieve(ctx)
	if err != nil {
		return nil, awsReason(err)
	}
	return signingToken(keys, settings.Audience, chain.Region), nil
}

// awsClient dials as the rest of the process does. The library needs its own type of client to apply AWS_CA_BUNDLE.
func awsClient() *awshttp.BuildableClient {
	return awshttp.NewBuildableClient().WithTransportOptions(func(transport *http.Transport) {
		transport.DisableKeepAlives = true // the client is used for one fetch
		if standard, ok := http.DefaultTransport.(*http.Transport); ok {
			transport.DialContext = standard.DialContext
		}
	})
}

func awsReason(err error) error {
	if _, ran := errors.AsType[*processcreds.ProviderError](err); ran {
		return errors.New("the profile's credential_process failed, or printed no credentials")
	}
	answered, _ := errors.AsType[*smithyhttp.ResponseError](err)
	if answered == nil || answered.HTTPStatusCode() < http.StatusBadRequest {
		return sanitized(err)
	}
	code := ""
	if refused, ok := errors.AsType[smithy.APIError](err); ok {
		code = refused.ErrorCode()
	}
	return refusal("AWS", answered.HTTPStatusCode(), code)
}

// unsignedHeaders may be rewritten by a hop on the way.
var unsignedHeaders = []string{"Traceparent", "Tracestate", "Baggage"}

func signingToken(keys aws.Credentials, service, region string) *Token {
	token, signer := &Token{Secrets: []string{keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken}}, v4.NewSigner()
	if keys.CanExpire {
		token.expires = keys.Expires
	}
	token.Authorize = func(request *http.Request, body [][]byte) error {
		digest := sha256.New()
		for _, piece := range body {
			digest.Write(piece)
		}
		unsigned := make(http.Header)
		for _, name := range unsignedHeaders {
			if values := request.Header[name]; values != nil {
				unsigned[name] = values
				delete(request.Header, name)
			}
		}
		defer maps.Copy(request.Header, unsigned)
		return signer.SignHTTP(request.Context(), keys, request, hex.EncodeToString(digest.Sum(nil)), service, region, time.Now())
	}
	return token
}

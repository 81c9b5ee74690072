package credential

import (
	"errors"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv/cloud"
)

// way is one way to a cloud's credential. proof is the path of a file that holds the federated token or secret.
type way struct {
	name, provider string
	settings       func(t *testing.T, i *cloud.Issuer, proof string) config.Credentials
	// proves says that the issuer checks the proof.
	proves bool
}

var ways = []way{
	{"AWS role from a user's file", "bedrock", func(_ *testing.T, i *cloud.Issuer, _ string) config.Credentials {
		return config.Credentials{File: i.AWSKeys(), Role: cloud.Role, ExternalID: cloud.ExternalID, Region: cloud.AWSRegion}
	}, false},
	{"AWS web identity from the environment", "bedrock", func(t *testing.T, _ *cloud.Issuer, proof string) config.Credentials {
		t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", proof)
		t.Setenv("AWS_ROLE_ARN", cloud.Role)
		t.Setenv("AWS_REGION", cloud.AWSRegion)
		return config.Credentials{}
	}, true},
	{"Google service account", "gemini", func(_ *testing.T, i *cloud.Issuer, _ string) config.Credentials {
		return config.Credentials{File: i.ServiceAccount()}
	}, false},
	{"Google workload identity from the environment", "vertex", func(t *testing.T, i *cloud.Issuer, proof string) config.Credentials {
		t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", i.WorkloadIdentity(proof))
		return config.Credentials{}
	}, true},
	{"Azure workload identity", "foundry", func(_ *testing.T, i *cloud.Issuer, proof string) config.Credentials {
		return config.Credentials{Tenant: cloud.Tenant, Client: cloud.Client, File: proof, Authority: i.Secure.URL}
	}, true},
	{"Azure workload identity from the environment", "azure", func(t *testing.T, _ *cloud.Issuer, proof string) config.Credentials {
		t.Setenv("AZURE_TENANT_ID", cloud.Tenant)
		t.Setenv("AZURE_CLIENT_ID", cloud.Client)
		t.Setenv("AZURE_FEDERATED_TOKEN_FILE", proof)
		return config.Credentials{}
	}, true},
	{"Azure client secret", "azure", func(t *testing.T, _ *cloud.Issuer, _ string) config.Credentials {
		secret, err := config.NewSecret(cloud.FirstProof)
		if err != nil {
			t.Fatal(err)
		}
		return config.Credentials{Tenant: cloud.Tenant, Client: cloud.Client, Secret: secret}
	}, false},
}

// works reports whether a cloud's endpoint takes the token.
func works(t *testing.T, endpoint *cloud.Endpoint, token *Token) bool {
	t.Helper()
	endpoint.Script(func(http.ResponseWriter, *http.Request) {})
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, endpoint.URL+"/a%2Fb:c?beta=true", strings.NewReader("{}"))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Traceparent", "before")
	if err := token.Authorize(request, [][]byte{[]byte("{"), []byte("}")}); err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Traceparent", request.Header.Get("Traceparent")+", changed on the way")
	response, err := endpoint.Client().Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

func TestEachWayToACredential(t *testing.T) {
	for _, w := range ways {
		t.Run(w.name, func(t *testing.T) {
			issuer := cloud.NewIssuer(t, time.Hour)
			issuer.Confine()
			p, proof, endpoint := provider.Named(w.provider), issuer.File(cloud.FirstProof), issuer.Endpoint(w.provider, "")
			settings := w.settings(t, issuer, proof)
			settings.Audience = p.Audience
			fetch := func() (*Token, error) { return fetchers[p.Cloud](t.Context(), settings) }

			first, err := fetch()
			if err != nil || !works(t, endpoint, first) || time.Until(first.expires).Round(time.Hour) != time.Hour {
				t.Fatalf("got %+v, %v; the endpoint got %+v", first, err, endpoint.Received())
			}
			if !slices.Contains(first.Secrets, issuer.Issued()[0]) {
				t.Error("the token is not among the secrets")
			}

			issuer.Revoke()
			if w.proves {
				issuer.Expect("the-rotated-proof")
				if err := os.WriteFile(proof, []byte("the-rotated-proof"), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			if second, err := fetch(); err != nil || works(t, endpoint, first) || !works(t, endpoint, second) {
				t.Errorf("after a rotation: %v", err)
			}

			issuer.Set(cloud.Down)
			_, err = fetch()
			if err == nil || !strings.HasSuffix(err.Error(), "answered 400 invalid_grant") && err.Error() != "AWS answered 400 AccessDenied" {
				t.Errorf("the reason is %v", err)
			}
		})
	}
}

func TestAReasonNamesWhatIsWrongAndHoldsNoSecret(t *testing.T) {
	issuer := cloud.NewIssuer(t, time.Hour)
	issuer.Confine()
	t.Setenv("AWS_CONFIG_FILE", issuer.File("[profile noisy]\ncredential_process = echo hunter2\n"))
	for want, settings := range map[string]config.Credentials{
		"absent":                   {Cloud: provider.AWS, Profile: "absent", Region: cloud.AWSRegion},
		"credential_process":       {Cloud: provider.AWS, Profile: "noisy", Region: cloud.AWSRegion},
		"add region":               {Cloud: provider.AWS, File: issuer.AWSKeys()},
		"no such file":             {Cloud: provider.Google, File: "/absent/key.json"},
		"not a Google credentials": {Cloud: provider.Google, File: issuer.File("hunter2")},
		"no client ID":             {Cloud: provider.Azure, File: issuer.File("hunter2")},
	} {
		_, err := fetchers[settings.Cloud](t.Context(), settings)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the reason is %v, want one with %q", err, want)
		}
	}
	for text, want := range map[string]string{
		"cannot parse\n\x1b[2J: {\"access_token\":\"abc\"}": "cannot parse [2J",
		"refused eyJhbGciOi.eyJzdWIi.c2ln twice":            "refused [redacted] twice",
		"bad key " + strings.Repeat("aB3", 20) + "/x==":     "bad key [redacted]",
	} {
		if got := sanitized(errors.New(text)).Error(); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

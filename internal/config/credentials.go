package config

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/provider"
)

// CredentialOptions has a target's credential come from its cloud. With only cloud
// set, that cloud's usual chain is followed. Every field takes {env.NAME}.
type CredentialOptions struct {
	// "aws", "google" or "azure". Required.
	Cloud string `json:"cloud"`
	// AWS: a shared credentials file. Google: a service account's key or a workload
	// identity configuration. Azure: a federated token. It is reread for each token.
	File string `json:"file,omitempty"`
	// AWS: a profile of the shared files.
	Profile string `json:"profile,omitempty"`
	// AWS: the ARN of a role to assume.
	Role string `json:"role,omitempty"`
	// AWS: the external id that the role asks for.
	ExternalID string `json:"external_id,omitempty"`
	// AWS: the region to sign for. Default: the one in the URL's host, or else the chain's.
	Region string `json:"region,omitempty"`
	// AWS: the service to sign for. Default: bedrock, or bedrock-mantle at its host.
	Service string `json:"service,omitempty"`
	// Azure: the directory's id.
	Tenant string `json:"tenant,omitempty"`
	// Azure: the id of the application or managed identity.
	Client string `json:"client,omitempty"`
	// Azure: the application's secret, with the same placeholders as api_key.
	Secret string `json:"secret,omitempty"`
	// Azure: the https URL of Entra, for a sovereign cloud. Default: AZURE_AUTHORITY_HOST, or the public one.
	Authority string `json:"authority,omitempty"`
	// Google and Azure: the token's scope. Default: the provider's.
	Scope string `json:"scope,omitempty"`
}

// Credentials is CredentialOptions with its placeholders read and its defaults applied.
type Credentials struct {
	Cloud provider.Cloud
	// Audience is the scope of a token, or the service of a signature.
	Audience                                string
	File, Profile, Role, ExternalID, Region string
	Tenant, Client, Authority               string
	// Secret is nil when none is set.
	Secret *Secret
}

// Identity is the same for settings that get the same credential. It is as secret as they are.
func (c Credentials) Identity() string {
	var source []string
	if c.Secret != nil {
		source, c.Secret = c.Secret.Source(), nil
	}
	return fmt.Sprintf("%#v %q", c, source)
}

var roleARN = regexp.MustCompile(`^arn:[a-z-]+:iam::\d+:role/.`)

// resolve fetches nothing and opens none of the cloud's files: a credential that cannot be had must not stop the server.
func (o *CredentialOptions) resolve(c checker, p *provider.Provider) *Credentials {
	if o == nil {
		return nil
	}
	const aws, azure, google = provider.AWS, provider.Azure, provider.Google
	cloud := provider.Cloud(c.oneOf(o.Cloud, "", string(aws), string(azure), string(google)))
	switch {
	case cloud == "":
		c.failf("credentials names no cloud; use one of: aws, azure, google")
	case cloud != p.Cloud:
		c.failf("credentials %s does not work with provider %s; set provider to one of: %s", cloud, p.Name, strings.Join(provider.NamesAt(cloud), ", "))
	}
	value := func(field, written string, clouds ...provider.Cloud) string {
		if written == "" {
			return ""
		}
		if !slices.Contains(clouds, cloud) {
			c.at(field).failf("credentials %s takes no %s; remove it", cloud, field)
		}
		text, _ := c.at(field).expand(written)
		return text
	}
	resolved := &Credentials{
		Cloud:      cloud,
		Audience:   cmp.Or(value("service", o.Service, aws), value("scope", o.Scope, azure, google), p.Audience),
		File:       value("file", o.File, aws, azure, google),
		Profile:    value("profile", o.Profile, aws),
		Role:       value("role", o.Role, aws),
		ExternalID: value("external_id", o.ExternalID, aws),
		Region:     cmp.Or(value("region", o.Region, aws), p.SigningRegion),
		Tenant:     value("tenant", o.Tenant, azure),
		Client:     value("client", o.Client, azure),
		Authority:  value("authority", o.Authority, azure),
	}
	if o.Secret != "" {
		resolved.Secret = c.at("secret").secret(o.Secret)
	}
	switch {
	case strings.Contains(o.File, "{file."):
		c.at("file").failf("file has a {file.PATH} placeholder; give the path alone")
	case resolved.Role != "" && !roleARN.MatchString(resolved.Role):
		c.at("role").failf("role is %q; give its ARN, such as arn:aws:iam::123456789012:role/NAME", resolved.Role)
	case o.ExternalID != "" && o.Role == "":
		c.at("external_id").failf("external_id is for a role; add role, or remove it")
	case o.Secret != "" && cloud != azure:
		c.at("secret").failf("credentials %s takes no secret; remove it", cloud)
	case o.Secret != "" && (o.Tenant == "" || o.Client == "" || o.File != ""):
		c.at("secret").failf("secret needs tenant and client, and no file; give those three alone")
	case resolved.Authority != "" && !strings.HasPrefix(resolved.Authority, "https://"):
		c.at("authority").failf("authority is %s; use an https:// URL", showURL(resolved.Authority))
	}
	return resolved
}

package credential

import (
	"context"
	"os"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/config"
)

func fetchAzure(ctx context.Context, settings config.Credentials) (*Token, error) {
	client := new(oauthClient)
	const noRetries = -1
	options := azcore.ClientOptions{Transport: client.http(), Retry: policy.RetryOptions{MaxRetries: noRetries}}
	options.Cloud.ActiveDirectoryAuthorityHost = settings.Authority
	source, err := azureSource(settings, options)
	if err != nil {
		return nil, sanitized(err)
	}
	token, err := source.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{settings.Audience}})
	if err != nil {
		return nil, client.reason(err)
	}
	return bearerToken(token.Token, token.ExpiresOn), nil
}

// azureSource turns instance discovery off: the operator has chosen the authority, and a private one would fail it.
func azureSource(settings config.Credentials, options azcore.ClientOptions) (azcore.TokenCredential, error) {
	switch {
	case settings.Secret != nil:
		return azidentity.NewClientSecretCredential(settings.Tenant, settings.Client, settings.Secret.Value(),
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	case settings.File != "", settings.Client != "" && os.Getenv("AZURE_FEDERATED_TOKEN_FILE") != "":
		return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
			ClientOptions: options, DisableInstanceDiscovery: true, TenantID: settings.Tenant, ClientID: settings.Client, TokenFilePath: settings.File,
		})
	case settings.Client != "":
		return azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{ClientOptions: options, ID: azidentity.ClientID(settings.Client)})
	}
	return azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true, TenantID: settings.Tenant})
}

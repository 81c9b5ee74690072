//go:build unix

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/bedrock"
	"github.com/anthropics/anthropic-sdk-go/v2/foundry"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/anthropics/anthropic-sdk-go/v2/vertex"
	"github.com/aws/aws-sdk-go-v2/aws"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv/cloud"
)

// claudeClouds are in the order of their tiers, each with its own name for the model.
var claudeClouds = []struct{ provider, model string }{
	{"bedrock", "anthropic.claude-opus"},
	{"bedrock_invoke", "arn:aws:bedrock:eu-west-1:123456789012:inference-profile/eu.anthropic.claude-v1:0"},
	{"vertex", "claude-opus@20260101"},
	{"foundry", "opus-deployment"},
}

// clouds has a simulated Anthropic, and each cloud in front of another simulated model.
type clouds struct {
	issuer    *cloud.Issuer
	anthropic *sim.Region
	endpoints map[string]*cloud.Endpoint
	// blocks holds each cloud's target, by provider.
	blocks map[string]string
}

func startClouds(t *testing.T) clouds {
	t.Helper()
	c := clouds{issuer: cloud.NewIssuer(t, time.Hour), endpoints: map[string]*cloud.Endpoint{}, blocks: map[string]string{}}
	behind, err := sim.Start(sim.Options{})
	must(t, err)
	t.Cleanup(behind.Close)
	c.anthropic, err = sim.Start(sim.Options{})
	must(t, err)
	t.Cleanup(c.anthropic.Close)
	aws := fmt.Sprintf("aws {\nfile %s\nrole %s\nexternal_id %s\nregion %s\n}", c.issuer.AWSKeys(), cloud.Role, cloud.ExternalID, cloud.AWSRegion)
	google := fmt.Sprintf("google {\nfile %s\n}", c.issuer.ServiceAccount())
	credentials := map[string]string{
		"bedrock": aws, "bedrock_invoke": aws, "vertex": google, "gemini": google,
		"foundry": fmt.Sprintf("azure {\ntenant %s\nclient %s\nfile %s\n}", cloud.Tenant, cloud.Client, c.issuer.File(cloud.FirstProof)),
	}
	for tier, at := range append(claudeClouds, struct{ provider, model string }{"gemini", "gemini-pro"}) {
		endpoint := c.issuer.Endpoint(at.provider, behind.URL())
		c.endpoints[at.provider] = endpoint
		c.blocks[at.provider] = fmt.Sprintf("target %s %s {\nprovider %[1]s\ncredentials %[3]s\nmodel %s %s\ntier %d\n}\n",
			at.provider, endpoint.Base(), credentials[at.provider], model, at.model, tier+1)
	}
	return c
}

// config writes a Caddyfile with these targets, and returns it with the proxy's origin.
func (c clouds) config(t *testing.T, targets string) (path, origin string) {
	t.Helper()
	port := freePort(t)
	const text = "{\nadmin off\npersist_config off\nllm_failover {\nprobe {\nwhen never\n}\n%s\nclass default {\n%s\nmax_attempts 6\n}\n}\n}\nhttp://:%s {\nbind 127.0.0.1\nllm_proxy\n}\n"
	return c.issuer.File(fmt.Sprintf(text, targets, patient, port)), "http://127.0.0.1:" + port
}

func (c clouds) serve(t *testing.T, targets string) (origin string) {
	t.Helper()
	config, origin := c.config(t, targets)
	proxy := start(t, c.issuer.Environment(), caddy, "run", "--adapter", "caddyfile", "--config", config)
	proxy.untilServing(t, origin+"/v1/models")
	return origin
}

func TestTheAnthropicSDKGetsItsToolCallFromEachCloudInTurn(t *testing.T) {
	c := startClouds(t)
	targets := fmt.Sprintf("target anthropic %s {\nprovider anthropic\nmodel %s\n}\n", c.anthropic.URL(), model)
	order := []string{"anthropic"}
	for _, at := range claudeClouds {
		targets, order = targets+c.blocks[at.provider], append(order, at.provider)
	}
	origin := c.serve(t, targets)
	var first answer
	for _, name := range order {
		for _, ask := range []call{{"stream", streamMessages}, {"whole", askMessages}} {
			got, err := ask.send(bounded(t), origin, question{limit: 50, tool: "look_up"})
			must(t, err)
			if first.tool == "" {
				first = got
			}
			if from := got.response.Header.Get("LLM-Target"); from != name || !got.ended || got.tool != "look_up" || !sameJSON(got.arguments, first.arguments) {
				t.Fatalf("%s: got %+v from %s, want all of %+v from %s", ask.name, got, from, first, name)
			}
		}
		if name == "anthropic" {
			c.anthropic.Close()
			continue
		}
		c.endpoints[name].Script(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"message":"Down"}`, http.StatusServiceUnavailable)
		})
	}
}

func sameJSON(a, b string) bool {
	var first, second any
	return json.Unmarshal([]byte(a), &first) == nil && json.Unmarshal([]byte(b), &second) == nil && reflect.DeepEqual(first, second)
}

// official is the SDK's own client for a cloud, with explicit credentials and the stand-in's URL.
func official(t *testing.T, provider string, endpoint *cloud.Endpoint) []option.RequestOption {
	t.Helper()
	ctx := context.WithValue(t.Context(), oauth2.HTTPClient, endpoint.Client())
	switch provider {
	case "bedrock":
		client, err := bedrock.NewMantleClient(ctx, bedrock.MantleClientConfig{APIKey: cloud.Key, AWSRegion: cloud.AWSRegion, BaseURL: endpoint.URL + "/anthropic"})
		must(t, err)
		return client.Options
	case "bedrock_invoke":
		keys := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return aws.Credentials{AccessKeyID: cloud.AccessKey, SecretAccessKey: cloud.SecretKey}, nil
		})
		return []option.RequestOption{bedrock.WithConfig(aws.Config{Region: cloud.AWSRegion, Credentials: keys}), option.WithBaseURL(endpoint.URL)}
	case "vertex":
		token := &google.Credentials{TokenSource: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: cloud.Key})}
		return []option.RequestOption{vertex.WithCredentials(ctx, "europe-west1", "p", token), option.WithBaseURL(endpoint.URL)}
	}
	client, err := foundry.NewClient(foundry.ClientConfig{APIKey: cloud.Key, BaseURL: endpoint.Base()})
	must(t, err)
	return client.Options
}

// askEachWay makes the calls to compare, and returns what the SDK made of their answers.
func askEachWay(t *testing.T, options []option.RequestOption, name string, counts bool) (answers []string) {
	t.Helper()
	client := anthropic.NewClient(append(options, option.WithMaxRetries(0))...)
	params := messagesParams(question{limit: 50, tool: "look_up"})
	params.Model = name
	betas := option.WithHeader("anthropic-beta", "context-1m-2025-08-07,interleaved-thinking-2025-05-14")
	whole, err := client.Messages.New(bounded(t), params, betas, option.WithQuery("beta", "true"))
	must(t, err)
	answers = append(answers, whole.Content[len(whole.Content)-1].Name)
	stream := client.Messages.NewStreaming(bounded(t), params)
	for stream.Next() {
		event := stream.Current()
		answers = append(answers, event.Type+event.Delta.Text+event.Delta.PartialJSON)
	}
	must(t, stream.Err())
	if counts {
		count, err := client.Messages.CountTokens(bounded(t), anthropic.MessageCountTokensParams{Model: name, Messages: params.Messages})
		must(t, err)
		answers = append(answers, fmt.Sprint(count.InputTokens))
	}
	return answers
}

func TestEachCloudIsSentWhatTheSDKsOwnClientForItSends(t *testing.T) {
	c := startClouds(t)
	c.issuer.Confine()
	for _, at := range claudeClouds {
		t.Run(at.provider, func(t *testing.T) {
			endpoint, counts := c.endpoints[at.provider], at.provider != "bedrock_invoke" // the SDK does not count there
			want := askEachWay(t, official(t, at.provider, endpoint), at.model, counts)
			direct := endpoint.Received()
			proxied := []option.RequestOption{option.WithoutEnvironmentDefaults(), option.WithBaseURL(c.serve(t, c.blocks[at.provider])), option.WithAPIKey(clientKey)}
			if got := askEachWay(t, proxied, model, counts); !reflect.DeepEqual(got, want) {
				t.Errorf("through the proxy the SDK got %q, and directly %q", got, want)
			}
			for i, ours := range endpoint.Received()[len(direct):] {
				theirs := direct[i]
				if ours.Refusal != nil || ours.URI != theirs.URI || !sameJSON(ours.Body, theirs.Body) {
					t.Errorf("the proxy sent\n%+v, and the SDK\n%+v", ours, theirs)
				}
				for _, name := range []string{"Anthropic-Version", "Anthropic-Beta", "Content-Type", "Accept"} {
					if ours.Header.Get(name) != theirs.Header.Get(name) {
						t.Errorf("%s: the proxy sent %s %q, and the SDK %q", ours.URI, name, ours.Header.Get(name), theirs.Header.Get(name))
					}
				}
			}
		})
	}
}

func TestValidateFetchesNoCredentialAndQualifyDoes(t *testing.T) {
	c := startClouds(t)
	var targets strings.Builder
	for _, block := range c.blocks {
		targets.WriteString(block)
	}
	config, _ := c.config(t, targets.String())
	must(t, start(t, c.issuer.Environment(), caddy, "validate", "--adapter", "caddyfile", "--config", config).wait(t))
	if asked := c.issuer.Asked(); asked > 0 {
		t.Fatalf("validate made %d requests to a token service", asked)
	}
	for provider, endpoint := range c.endpoints {
		before := len(c.issuer.Issued())
		must(t, start(t, c.issuer.Environment(), caddy, "llm-failover", "qualify", provider, "--adapter", "caddyfile", "--config", config,
			"--yes", "--json", "--prompt-tokens", "4", "--output-tokens", "16", "--max-concurrency", "2").wait(t))
		calls := endpoint.Received()
		if tokens := len(c.issuer.Issued()) - before; len(calls) < 6 || calls[0].Refusal != nil || tokens != 1 {
			t.Errorf("%s got %d calls, with %d tokens", provider, len(calls), tokens)
		}
	}
}

//go:build unix

package e2e

import (
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/azure"
	"github.com/openai/openai-go/v3/option"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
)

func TestSDKsWorkWithAnyUsualBaseURL(t *testing.T) {
	region := startRegion(t, "", sim.Fault{})
	origin := startProxy(t, region.URL(), region.URL(), patient)
	ask := question{limit: recitalTokens}
	for name, options := range map[string][]option.RequestOption{
		"no version":        {option.WithBaseURL(origin), option.WithAPIKey(clientKey)},
		"Azure's v1":        {option.WithBaseURL(origin + "/openai/v1/"), option.WithAPIKey(clientKey)},
		"Azure deployments": {azure.WithEndpoint(origin, "2025-04-01-preview"), azure.WithAPIKey(clientKey), azure.WithUnsafeAllowHTTP()},
	} {
		t.Run(name, func(t *testing.T) {
			client := openai.NewClient(append(options, option.WithMaxRetries(0))...)
			completion, err := client.Chat.Completions.New(bounded(t), chatParams(ask))
			must(t, err)
			response, err := client.Responses.New(bounded(t), responsesParams(ask))
			must(t, err)
			if want := sim.Recite(recitalTokens); completion.Choices[0].Message.Content != want || response.OutputText() != want {
				t.Errorf("got %q and %q", completion.Choices[0].Message.Content, response.OutputText())
			}
			_, err = client.Embeddings.New(bounded(t), openai.EmbeddingNewParams{Model: model, Input: openai.EmbeddingNewParamsInputUnion{OfString: openai.String(prompt)}})
			must(t, err)
			models, err := client.Models.List(bounded(t))
			if err != nil || len(models.Data) != 1 {
				t.Errorf("the models are %v, %v", models, err)
			}
		})
	}
	t.Run("Anthropic's with a version", func(t *testing.T) {
		call{"messages", streamMessages}.wantRecital(t, origin+"/v1", "first")
	})
}

//go:build unix

package e2e

import (
	"context"
	"errors"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/option"
)

func anthropicClient(origin string, a *answer) *anthropic.Client {
	return new(anthropic.NewClient(
		option.WithoutEnvironmentDefaults(), option.WithBaseURL(origin), option.WithAPIKey(clientKey),
		option.WithMaxRetries(0), option.WithResponseInto(&a.response),
	))
}

func messagesParams(q question) anthropic.MessageNewParams {
	params := anthropic.MessageNewParams{
		Model:     model,
		Messages:  []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt))},
		MaxTokens: q.limit,
	}
	if q.tool != "" {
		params.Tools = append(params.Tools, anthropic.ToolUnionParamOfTool(anthropic.ToolInputSchemaParam{}, q.tool))
	}
	return params
}

func (a *answer) readMessage(message *anthropic.Message) {
	a.text, a.ended = "", message.StopReason != ""
	for i := range message.Content {
		block := &message.Content[i]
		a.text += block.Text
		a.tool += block.Name
		a.arguments += string(block.Input)
	}
}

func askMessages(ctx context.Context, origin string, q question) (a answer, err error) {
	message, err := anthropicClient(origin, &a).Messages.New(ctx, messagesParams(q))
	if err == nil {
		a.readMessage(message)
	}
	return a, err
}

func streamMessages(ctx context.Context, origin string, q question) (a answer, err error) {
	stream := anthropicClient(origin, &a).Messages.NewStreaming(ctx, messagesParams(q))
	var whole anthropic.Message
	for stream.Next() {
		event := stream.Current()
		if err := whole.Accumulate(event); err != nil {
			return a, errors.Join(err, stream.Close())
		}
		a.addText(q, event.Delta.Text)
	}
	a.readMessage(&whole)
	return a, errors.Join(stream.Err(), stream.Close())
}

func listAnthropicModels(ctx context.Context, origin string) (names []string, err error) {
	pages := anthropicClient(origin, new(answer)).Models.ListAutoPaging(ctx, anthropic.ModelListParams{})
	for pages.Next() {
		names = append(names, pages.Current().ID)
	}
	return names, pages.Err()
}

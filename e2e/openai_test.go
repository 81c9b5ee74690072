//go:build unix

package e2e

import (
	"context"
	"errors"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
)

// openAIOptions are given to single services, which unlike a client read no
// keys from the environment.
func openAIOptions(origin string, a *answer) []option.RequestOption {
	return []option.RequestOption{
		option.WithBaseURL(origin + "/v1"), option.WithAPIKey(clientKey),
		option.WithMaxRetries(0), option.WithResponseInto(&a.response),
	}
}

func chatParams(q question) openai.ChatCompletionNewParams {
	params := openai.ChatCompletionNewParams{
		Model:               model,
		Messages:            []openai.ChatCompletionMessageParamUnion{openai.UserMessage(prompt)},
		MaxCompletionTokens: openai.Int(q.limit),
	}
	if q.tool != "" {
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{Name: q.tool}))
	}
	return params
}

func (a *answer) readChat(completion *openai.ChatCompletion) {
	for i := range completion.Choices {
		choice := &completion.Choices[i]
		a.text, a.ended = choice.Message.Content, choice.FinishReason != ""
		for j := range choice.Message.ToolCalls {
			a.tool += choice.Message.ToolCalls[j].Function.Name
			a.arguments += choice.Message.ToolCalls[j].Function.Arguments
		}
	}
}

func askChat(ctx context.Context, origin string, q question) (a answer, err error) {
	service := openai.NewChatCompletionService(openAIOptions(origin, &a)...)
	completion, err := service.New(ctx, chatParams(q))
	if err == nil {
		a.readChat(completion)
	}
	return a, err
}

func streamChat(ctx context.Context, origin string, q question) (a answer, err error) {
	service := openai.NewChatCompletionService(openAIOptions(origin, &a)...)
	stream := service.NewStreaming(ctx, chatParams(q))
	var whole openai.ChatCompletionAccumulator
	for stream.Next() {
		chunk := stream.Current()
		if !whole.AddChunk(chunk) {
			return a, errors.Join(errors.New("the chunks belong to different answers"), stream.Close())
		}
		if len(chunk.Choices) > 0 {
			a.addText(q, chunk.Choices[0].Delta.Content)
		}
	}
	a.readChat(&whole.ChatCompletion)
	return a, errors.Join(stream.Err(), stream.Close())
}

func streamCompletions(ctx context.Context, origin string, q question) (a answer, err error) {
	service := openai.NewCompletionService(openAIOptions(origin, &a)...)
	stream := service.NewStreaming(ctx, openai.CompletionNewParams{
		Model:     model,
		Prompt:    openai.CompletionNewParamsPromptUnion{OfString: openai.String(prompt)},
		MaxTokens: openai.Int(q.limit),
	})
	for stream.Next() {
		if choices := stream.Current().Choices; len(choices) > 0 {
			a.addText(q, choices[0].Text)
			a.ended = a.ended || choices[0].FinishReason != ""
		}
	}
	return a, errors.Join(stream.Err(), stream.Close())
}

func responsesParams(q question) responses.ResponseNewParams {
	params := responses.ResponseNewParams{
		Model:           model,
		Input:           responses.ResponseNewParamsInputUnion{OfString: openai.String(prompt)},
		MaxOutputTokens: openai.Int(q.limit),
	}
	if q.tool != "" {
		params.Tools = append(params.Tools, responses.ToolUnionParam{OfFunction: &responses.FunctionToolParam{Name: q.tool}})
	}
	return params
}

func askResponses(ctx context.Context, origin string, q question) (a answer, err error) {
	service := responses.NewResponseService(openAIOptions(origin, &a)...)
	response, err := service.New(ctx, responsesParams(q))
	if err != nil {
		return a, err
	}
	a.text = response.OutputText()
	a.ended = response.Status == responses.ResponseStatusCompleted || response.Status == responses.ResponseStatusIncomplete
	for i := range response.Output {
		if item := &response.Output[i]; item.Type == "function_call" {
			a.tool += item.Name
			a.arguments += item.AsFunctionCall().Arguments
		}
	}
	return a, nil
}

func streamResponses(ctx context.Context, origin string, q question) (a answer, err error) {
	service := responses.NewResponseService(openAIOptions(origin, &a)...)
	stream := service.NewStreaming(ctx, responsesParams(q))
	for stream.Next() {
		switch event := stream.Current(); event.Type {
		case "response.output_text.delta":
			a.addText(q, event.Delta)
		case "response.output_item.added":
			a.tool += event.Item.Name
		case "response.function_call_arguments.delta":
			a.arguments += event.Delta
		case "response.completed", "response.incomplete":
			a.ended = true
		}
	}
	return a, errors.Join(stream.Err(), stream.Close())
}

func listOpenAIModels(ctx context.Context, origin string) (names []string, err error) {
	service := openai.NewModelService(openAIOptions(origin, new(answer))...)
	pages := service.ListAutoPaging(ctx)
	for pages.Next() {
		names = append(names, pages.Current().ID)
	}
	return names, pages.Err()
}

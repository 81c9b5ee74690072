//go:build unix

package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/tidwall/gjson"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/lab/sim"
	"github.com/caddyllmfailover/caddy-llm-failover/internal/testenv"
)

// gathered is what an official SDK makes of an answer.
type gathered struct {
	text string
	// calls has each call's id, name and arguments.
	calls []string
	stop  string
	// input includes the cached tokens.
	input, output int64
	translated    string
}

func (g *gathered) addCall(id, name, arguments string) {
	g.calls = append(g.calls, id+" "+name+" "+gjson.Get(arguments, "@ugly").Raw)
}

const (
	translatedLimit  = 20
	translatedSystem = "Be brief."
)

// gatherers ask for a model in each API, with system text and a limit.
var gatherers = map[string]func(ctx context.Context, origin, model string, stream bool, a *answer) (gathered, error){
	"chat": gatherChat, "messages": gatherMessages, "responses": gatherResponses,
}

func gather(t *testing.T, api, origin, model string, stream bool) (gathered, error) {
	var a answer
	g, err := gatherers[api](bounded(t), origin, model, stream, &a)
	if a.response != nil {
		g.translated = a.response.Header.Get("LLM-Translated")
	}
	return g, err
}

func gatherChat(ctx context.Context, origin, model string, stream bool, a *answer) (g gathered, err error) {
	service, params := openai.NewChatCompletionService(openAIOptions(origin, a)...), chatParams(question{limit: translatedLimit})
	params.Model, params.Messages = model, append([]openai.ChatCompletionMessageParamUnion{openai.SystemMessage(translatedSystem)}, params.Messages...)
	var whole openai.ChatCompletionAccumulator
	completion := &whole.ChatCompletion
	if stream {
		params.StreamOptions.IncludeUsage = openai.Bool(true)
		events := service.NewStreaming(ctx, params)
		for events.Next() {
			if !whole.AddChunk(events.Current()) {
				err = errors.New("the accumulator refused a chunk")
			}
		}
		err = errors.Join(err, events.Err(), events.Close())
	} else {
		completion, err = service.New(ctx, params)
	}
	if completion == nil || len(completion.Choices) == 0 {
		return g, err
	}
	choice := &completion.Choices[0]
	g = gathered{text: choice.Message.Content, stop: choice.FinishReason, input: completion.Usage.PromptTokens, output: completion.Usage.CompletionTokens}
	for i := range choice.Message.ToolCalls {
		call := &choice.Message.ToolCalls[i]
		g.addCall(call.ID, call.Function.Name, call.Function.Arguments)
	}
	return g, err
}

func gatherMessages(ctx context.Context, origin, model string, stream bool, a *answer) (g gathered, err error) {
	service, params := anthropicClient(origin, a).Messages, messagesParams(question{limit: translatedLimit})
	params.Model, params.System = model, []anthropic.TextBlockParam{{Text: translatedSystem}}
	params.Thinking.OfAdaptive = &anthropic.ThinkingConfigAdaptiveParam{}
	message := &anthropic.Message{}
	if stream {
		events := service.NewStreaming(ctx, params)
		for events.Next() {
			err = errors.Join(err, message.Accumulate(events.Current()))
		}
		err = errors.Join(err, events.Err(), events.Close())
	} else {
		message, err = service.New(ctx, params)
	}
	if message == nil {
		return g, err
	}
	usage := &message.Usage
	g = gathered{stop: string(message.StopReason), input: usage.InputTokens + usage.CacheReadInputTokens + usage.CacheCreationInputTokens, output: usage.OutputTokens}
	for i := range message.Content {
		block := &message.Content[i]
		g.text += block.Text
		if block.Type == "tool_use" {
			g.addCall(block.ID, block.Name, string(block.Input))
		}
	}
	return g, err
}

// gatherResponses has no accumulator in the SDK, so it holds the deltas against the last event.
func gatherResponses(ctx context.Context, origin, model string, stream bool, a *answer) (g gathered, err error) {
	service, params := responses.NewResponseService(openAIOptions(origin, a)...), responsesParams(question{limit: translatedLimit})
	params.Model, params.Instructions = model, openai.String(translatedSystem)
	var response *responses.Response
	if stream {
		events := service.NewStreaming(ctx, params)
		for events.Next() {
			switch event := events.Current(); event.Type {
			case "response.output_text.delta":
				g.text += event.Delta
			case "response.completed", "response.incomplete":
				response = &event.Response
			}
		}
		err = errors.Join(events.Err(), events.Close())
	} else {
		response, err = service.New(ctx, params)
	}
	if response == nil {
		return g, err
	}
	if stream && g.text != response.OutputText() {
		return g, errors.New("the deltas differ from the last event")
	}
	g = gathered{text: response.OutputText(), stop: strings.TrimSpace(string(response.Status) + " " + response.IncompleteDetails.Reason),
		input: response.Usage.InputTokens, output: response.Usage.OutputTokens}
	for i := range response.Output {
		if item := &response.Output[i]; item.Type == "function_call" {
			g.addCall(item.CallID, item.Name, item.AsFunctionCall().Arguments)
		}
	}
	return g, err
}

// translatingTarget serves one model under its own name.
func translatingTarget(name, url, provider, apis string) string {
	return fmt.Sprintf("target %s %s {\nprovider %s\napi_key a-test-key\napis %s\nmodel %[1]s\ntranslate\n}\n", name, url, provider, apis)
}

func startTranslatingProxy(t *testing.T, targets, midstream string) string {
	t.Helper()
	port, config := freePort(t), filepath.Join(t.TempDir(), "Caddyfile")
	must(t, os.WriteFile(config, fmt.Appendf(nil,
		"{\nadmin off\npersist_config off\nllm_failover {\nprobe {\nwhen never\n}\n%sclass default {\n%s\nmidstream %s\n}\n}\n}\nhttp://:%s {\nbind 127.0.0.1\nllm_proxy\n}\n",
		targets, patient, midstream, port), 0o600))
	origin := "http://127.0.0.1:" + port
	start(t, nil, caddy, "run", "--config", config).untilServing(t, origin+"/v1/models")
	return origin
}

func TestLlamaCppGivesTheSameThroughEachAPI(t *testing.T) {
	url := findLlamaCpp(t).start(t).url
	proxy := startTranslatingProxy(t, "target native "+url+" {\nprovider llamacpp\nmodel native\n}\n"+
		translatingTarget("chat", url, "llamacpp", "chat")+translatingTarget("messages", url, "llamacpp", "messages"), "error")
	for _, way := range [][2]string{{"chat", "messages"}, {"messages", "chat"}, {"responses", "chat"}, {"responses", "messages"}} {
		for _, stream := range []bool{false, true} {
			caller, spoken := way[0], way[1]
			t.Run(fmt.Sprintf("%s to %s, stream %v", caller, spoken, stream), func(t *testing.T) {
				want, err := gather(t, caller, proxy, "native", stream)
				must(t, err)
				if want.text != sim.Recite(translatedLimit) || want.input == 0 || want.output != translatedLimit || want.translated != "" {
					t.Fatalf("natively: %+v", want)
				}
				want.translated = spoken
				if caller == "responses" {
					// llama.cpp's own Responses route calls every answer completed, even one that the limit has ended.
					want.stop = "incomplete max_output_tokens"
				}
				if got, err := gather(t, caller, proxy, spoken, stream); err != nil || !reflect.DeepEqual(got, want) {
					t.Errorf("got  %+v, %v\nwant %+v", got, err, want)
				}
			})
		}
	}
}

// recording is a real stream, in an API that a translating target can speak.
type recording struct {
	name, api, provider, contentType string
	body                             []byte
}

func findRecordings(t *testing.T) (found []recording) {
	for _, pattern := range []string{"sse/*.sse", "clouds/*.sse", "clouds/bedrock_invoke_*.eventstream", "llama.cpp/*_stream*.http"} {
		paths, err := filepath.Glob(filepath.Join(testenv.Shared(t, "data"), pattern))
		must(t, err)
		for _, path := range paths {
			body, err := os.ReadFile(path)
			must(t, err)
			r := recording{name: strings.NewReplacer(".", "-", "_", "-").Replace(filepath.Base(path)), provider: "generic", contentType: "text/event-stream", body: body}
			if filepath.Ext(path) == ".http" {
				_, r.body, _ = bytes.Cut(body, []byte("\r\n\r\n"))
			}
			switch {
			case strings.HasPrefix(r.name, "chat-stream-n2"): // a request for two choices is never translated
				continue
			case filepath.Ext(path) == ".eventstream":
				r.api, r.provider, r.contentType = "messages", "bedrock_invoke", "application/vnd.amazon.eventstream"
			case bytes.Contains(r.body, []byte("message_start")):
				r.api = "messages"
			case bytes.Contains(r.body, []byte("chat.completion.chunk")):
				r.api = "chat"
			default:
				continue
			}
			found = append(found, r)
		}
	}
	return found
}

func TestRecordedStreamsAreAcceptedByTheOtherSDKs(t *testing.T) {
	recordings, targets := findRecordings(t), ""
	if len(recordings) < 20 {
		t.Fatalf("found only %d recordings", len(recordings))
	}
	for _, r := range recordings {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", r.contentType)
			_, _ = w.Write(r.body)
		}))
		t.Cleanup(server.Close)
		// Each caller has a target of its own, which no earlier failure has excluded.
		for caller := range gatherers {
			targets += translatingTarget(r.name+"-"+caller, server.URL, r.provider, r.api)
		}
	}
	proxy := startTranslatingProxy(t, targets, "error")
	for _, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			want, nativeErr := gather(t, r.api, proxy, r.name+"-"+r.api, true)
			if nativeErr == nil && want.text == "" && want.calls == nil {
				t.Fatal("the recording's own SDK finds nothing in it")
			}
			for caller := range gatherers {
				if caller == r.api {
					continue
				}
				got, err := gather(t, caller, proxy, r.name+"-"+caller, true)
				if (err == nil) != (nativeErr == nil) || got.text != want.text || err == nil && (got.translated != r.api || !reflect.DeepEqual(got.calls, want.calls)) {
					t.Errorf("%s:\ngot  %+v, %v\nwant %+v, %v", caller, got, err, want, nativeErr)
				}
			}
		})
	}
}

func TestLlamaCppContinuesAnAnswerAcrossAPIs(t *testing.T) {
	llama := findLlamaCpp(t)
	second := llama.start(t)
	for _, c := range []struct {
		call
		first, second string
	}{
		{call{"chat", streamChat}, "chat", "messages"},
		{call{"messages", streamMessages}, "chat", "messages"},
		{call{"responses", streamResponses}, "messages", "chat"},
	} {
		t.Run(c.name, func(t *testing.T) {
			first, before := llama.start(t), second.generated(t)
			target := func(name, url, api string, tier int) string {
				return fmt.Sprintf("target %s %s {\nprovider llamacpp\napis %s\nmodel %s\ntier %d\ntranslate\n}\n", name, url, api, model, tier)
			}
			proxy := startTranslatingProxy(t, target("first", first.url, c.first, 0)+target("second", second.url, c.second, 1), "resume")
			got, err := c.send(bounded(t), proxy, question{limit: longAnswer, onFirstText: func() { first.kill(t) }})
			if err != nil || got.text != sim.Recite(longAnswer) || !got.ended {
				t.Errorf("got %q (ended: %v) and error %v", got.text, got.ended, err)
			}
			if second.generated(t) == before {
				t.Error("the answer was whole before its server was killed")
			}
		})
	}
}

package wire

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"
)

// Messages is Anthropic's Messages API.
var Messages = &API{
	Name:             "messages",
	Path:             "/messages",
	Operation:        "chat",
	VersionHeader:    anthropicVersionHeader,
	Version:          anthropicVersion,
	Openings:         []string{"system", "system.0.text", "messages.0.content", `messages.0.content.#(type=="text").text`},
	promptIsMessages: true,
	dialect:          anthropic{},
	promptField:      "messages",
	inspect:          inspectMessage,
	classify:         classifyMessages,
	usage:            messagesUsage,
	state:            messagesState,
	issued:           func(answer []byte) []State { return findState(messagesIssued, answer) },
	varying:          places(marks{"delta.text": markText, "delta.thinking": markText, "delta.partial_json": markText}),
	limit:            outputLimit{field: "max_tokens"},
	readTurn:         messagesTurn,
	dropReasoning:    dropThinkingBlocks,
	dropThinking:     dropThinkingBlocks,
	resume:           messagesResumption,
	reply:            messagesReply,
}

var messagesCountTokens = &API{
	Name:             "messages",
	Path:             "/messages/count_tokens",
	countsTokens:     true,
	VersionHeader:    anthropicVersionHeader,
	Version:          anthropicVersion,
	promptIsMessages: true,
	Auxiliary:        true,
	dialect:          anthropic{},
	promptField:      "messages",
	state:            messagesState,
	dropReasoning:    dropThinkingBlocks,
}

// blockFiles marks the files that a content block names by itself.
var blockFiles = marks{"file_id": markOther, "source.file_id": markOther, "source.content.#.source.file_id": markOther}

// blockState marks the state in the content blocks at the paths, and in the results of tools there.
func blockState(paths ...string) []marks {
	signed := marks{"signature": markSigned, "data": markSigned, "content.#.encrypted_content": markSigned}
	results := blockFiles.under("content.#", "content.content", "content.content.#")
	return []marks{signed.under(paths...), blockFiles.under(paths...), results.under(paths...)}
}

var (
	messagesNamed = append(blockState("messages.#.content.#"), marks{
		"container":                       markOther,
		"container.id":                    markOther,
		"container.skills.#.skill_id":     markSkill,
		"thread":                          markThreaded,
		"thread.previous_message_id":      markMessage,
		"diagnostics":                     markThreaded,
		"diagnostics.previous_message_id": markComparedMessage,
	})
	messagesState  = places(messagesNamed...)
	messagesIssued = places(append(blockState("content.#", "content_block"), marks{
		"id": markMessage, "message.id": markMessage,
		"container.id": markOther, "message.container.id": markOther, "delta.container.id": markOther,
	})...)
)

// Anthropic refuses a request that names no version.
const anthropicVersionHeader, anthropicVersion = "Anthropic-Version", "2023-06-01"

func classifyMessages(s *Stream, data string) Kind {
	switch eventType(data) {
	case "content_block_delta":
		s.addSignature(gjson.Get(data, "delta.signature"))
		return Output
	case "content_block_stop":
		s.endSignature()
		s.thinking = false
	case "content_block_start":
		s.endSignature()
		s.issue(findState(messagesIssued, []byte(data))...)
		s.addSignature(gjson.Get(data, "content_block.signature"))
		block := gjson.Get(data, "content_block")
		s.thinking, s.eventful = block.Get("type").Str == "thinking", true
		if hasAny(block, "text", "thinking", "data", "content") {
			return Output
		}
	case "message_start":
		s.issue(findState(messagesIssued, []byte(data))...)
		s.usage = messagesUsage(gjson.Get(data, "message.usage"))
		s.usage.Output = 0 // it is a placeholder
	case "message_delta":
		s.endSignature()
		s.issue(findState(messagesIssued, []byte(data))...)
		s.readUsage(data, "usage")
		return takeStopReason(s, gjson.Get(data, "delta.stop_reason").Str)
	case "message_stop":
		return End
	case "ping":
		return Keepalive
	case "error":
		return Failure
	}
	return Preamble
}

func takeStopReason(s *Stream, reason string) Kind {
	switch {
	case reason == "":
	case s.takeReason(reason):
		return Aborted
	default:
		s.finished, s.owesEvent = true, true
	}
	return Preamble
}

func inspectMessage(s *Stream, data string) Kind {
	kind := takeStopReason(s, gjson.Get(data, "stop_reason").Str)
	for _, block := range gjson.Get(data, "content").ForEach {
		if kind != Aborted && (block.Get("type").Str != "text" || hasAny(block, "text")) {
			return Output
		}
	}
	return kind
}

// addSignature takes a piece of a signature, which clients join and send back whole.
func (s *Stream) addSignature(piece gjson.Result) {
	if piece.Str == "" || s.signature == nil && isPlaceholder([]byte(piece.Raw)) {
		return
	}
	if s.signature == nil {
		s.signature = sha256.New()
	}
	s.signature.Write([]byte(unquote([]byte(piece.Raw))))
	s.eventful = true
}

func (s *Stream) endSignature() {
	if s.signature != nil {
		s.issue(hashedState(StateSigned, s.signature.Sum(nil)))
		s.signature = nil
	}
}

// messagesUsage adds the cached tokens, which the other APIs include in their input count.
func messagesUsage(usage gjson.Result) Usage {
	read, written := count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
	return Usage{Input: count(usage, "input_tokens") + read + written, Output: count(usage, "output_tokens"), CacheRead: read, CacheWrite: written}
}

func messagesReply(r Reply) []byte {
	const ended = `"stop_reason":"end_turn","stop_sequence":null`
	const usage = `"usage":{"input_tokens":0,"cache_creation_input_tokens":0,"cache_read_input_tokens":0,"output_tokens":0}`
	message := func(content, stop string) string {
		return fmt.Sprintf(`{"id":%s,"type":"message","role":"assistant","model":%s,"content":[%s],%s,%s}`,
			quote("msg_"+r.ID), quote(r.Model), content, stop, usage)
	}
	if !r.Stream {
		return []byte(message(`{"type":"text","text":`+quote(r.Text)+`}`, ended))
	}
	return slices.Concat(
		typedEvent("message_start", `,"message":`+message("", `"stop_reason":null,"stop_sequence":null`)),
		typedEvent("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
		typedEvent("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":`+quote(r.Text)+`}`),
		typedEvent("content_block_stop", `,"index":0`),
		typedEvent("message_delta", `,"delta":{`+ended+`},`+usage),
		typedEvent("message_stop", ""),
	)
}

type anthropic struct{}

// statusOverloaded is Anthropic's status for a provider without room.
const statusOverloaded = 529

func (anthropic) errorBody(p *Problem) []byte {
	type detail struct {
		Type    string `json:"type"`
		Message string `json:"message"`
		Code    string `json:"code"`
	}
	kind := "api_error"
	switch status := p.Status; {
	case status == http.StatusUnauthorized:
		kind = "authentication_error"
	case status == http.StatusForbidden:
		kind = "permission_error"
	case status == http.StatusNotFound:
		kind = "not_found_error"
	case status == http.StatusRequestEntityTooLarge:
		kind = "request_too_large"
	case status == http.StatusTooManyRequests:
		kind = "rate_limit_error"
	case status == http.StatusServiceUnavailable, status == statusOverloaded:
		kind = "overloaded_error"
	case status < http.StatusInternalServerError:
		kind = "invalid_request_error"
	}
	return marshal(struct {
		Type  string `json:"type"`
		Error detail `json:"error"`
	}{"error", detail{kind, p.Message, p.Code}})
}

func (d anthropic) errorEvent(p *Problem) []byte { return frame("error", d.errorBody(p)) }

// raises holds only for a named event: Anthropic's SDKs drop the others.
func (anthropic) raises(event Event) bool { return event.Name == "error" }

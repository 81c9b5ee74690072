package sim

import (
	"context"
	"crypto/sha512"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"
)

const foreignSignatureMessage = "messages.1.content.0: Invalid `signature` in `thinking` block"

// think takes Options.Think, and on a Messages stream then closes the thinking block.
func (e *exchange) think(ctx context.Context) error {
	r := e.region
	if _, shown := e.stream.(messages); !shown || !e.answer.thinking {
		return r.work(ctx, r.opts.Think)
	}
	for end := time.Now().Add(r.opts.Think); time.Now().Before(end); {
		send(e.w, e.stream.ping())
		if err := r.work(ctx, min(r.opts.PingInterval, time.Until(end))); err != nil {
			return err
		}
	}
	send(e.w, endOfThinking(e.answer))
	return nil
}

// thinkingBlock has no text, as when a provider withholds the reasoning.
func thinkingBlock(signature string) contentBlock {
	return contentBlock{Type: "thinking", Thinking: new(""), Signature: &signature}
}

func endOfThinking(a *answer) []byte {
	var signature []byte
	if a.signature != "" {
		signature = messageEvent{Type: "content_block_delta", Index: new(0), Delta: &messageDelta{Type: "signature_delta", Signature: a.signature}}.framed()
	}
	return slices.Concat(
		signature,
		messageEvent{Type: "content_block_stop", Index: new(0)}.framed(),
		messageEvent{Type: "content_block_start", Index: answerIndex(a), Block: new(startedBlock(a))}.framed(),
	)
}

// answerIndex is the place of the block that holds the text or the tool call.
func answerIndex(a *answer) *int {
	if a.thinking {
		return new(1)
	}
	return new(0)
}

func digest(text string) string {
	sum := sha512.Sum384([]byte(text))
	return base64.StdEncoding.EncodeToString(sum[:])
}

func (r *Region) sign(serial int64) string { return digest(r.opts.Name) + digest(fmt.Sprint(serial)) }

// signed reports whether every signature in the history is this region's.
func (r *Region) signed(in request) bool {
	for _, signature := range in.field("messages.#.content.#.signature|@flatten").Array() {
		if !strings.HasPrefix(signature.Str, digest(r.opts.Name)) {
			return false
		}
	}
	return true
}

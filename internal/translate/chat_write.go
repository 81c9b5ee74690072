package translate

import (
	"cmp"
	"slices"
)

const (
	// paragraphBreak joins texts where chat servers take only one string.
	paragraphBreak = `\n\n`
	// failedResult begins a tool's error, for which chat has no flag.
	failedResult = "Error: "
	// unsignedCall is the signature that Google takes for a call that another model made.
	unsignedCall = "skip_thought_signature_validator"
)

func writeChat(w *writer) {
	r, server := w.request, w.target.Server
	if limit := w.start(); limit > 0 {
		w.number(cmp.Or(w.target.CapField, "max_tokens"), limit)
	}
	if r.stream {
		w.next(`"stream_options":{"include_usage":true}`)
	}
	w.value("temperature", r.temperature)
	w.value("top_p", r.topP)
	w.value("top_k", r.topK)
	if r.topK.present() && server != OpenServer {
		w.refuse(r.topK, noEquivalent)
	}
	w.stop("stop")
	if len(r.stop) > 4 && server != OpenServer {
		w.refuse(r.stop[0], "holds more than 4 sequences")
	}
	if effort := r.reasoning.effort; server != OpenAIServer && (effort == "xhigh" || effort == "max") {
		w.word("reasoning_effort", "high")
	} else if effort != "" {
		w.word("reasoning_effort", effort)
	}
	if server == OpenAIServer {
		w.value("verbosity", r.verbosity)
		w.value("prompt_cache_key", r.cacheKey)
	} else {
		w.refuseVerbosity()
	}
	if r.user.isString() && server != GoogleServer {
		w.text("user", userID(r.user))
	}
	w.chatFormat()
	w.chatTools()
	w.chatMessages()
	w.literal("}")
}

func (w *writer) stop(key string) {
	if len(w.request.stop) == 0 {
		return
	}
	w.key(key)
	w.literal("[")
	for _, sequence := range w.request.stop {
		w.next("")
		w.write(sequence.raw())
	}
	w.literal("]")
}

func (w *writer) refuseVerbosity() {
	if verbosity := w.request.verbosity; verbosity.present() && !verbosity.is("medium") {
		w.refuse(verbosity, noEquivalent)
	}
}

func (w *writer) chatStrict(field, schema value) {
	w.next(`"strict":true`)
	if w.target.Server == OpenAIServer {
		w.enforce(field, schema, faultForOpenAI)
	}
}

func (w *writer) chatFormat() {
	switch f := w.request.format; {
	case f.schema.present():
		w.next(`"response_format":{"type":"json_schema","json_schema":{`)
		w.value("name", f.name)
		if !f.name.present() {
			w.word("name", "response")
		}
		w.value("description", f.description)
		w.value("schema", f.schema)
		if f.strict {
			w.chatStrict(f.at, f.schema)
		}
		w.literal("}}")
	case f.at.present():
		w.next(`"response_format":{"type":"json_object"}`)
	}
}

// hasTools is false for a request that offers none, where targets refuse the settings that go with them.
func (w *writer) hasTools() bool {
	r := w.request
	if len(r.tools) == 0 && r.toolChoice.forced() {
		w.refuse(r.toolChoice.at, "demands a tool, but there is none")
	}
	return len(r.tools) > 0
}

func (w *writer) chatTools() {
	if !w.hasTools() {
		return
	}
	r := w.request
	w.next(`"tools":[`)
	for _, t := range r.tools {
		w.next(`{"type":"function","function":{`)
		w.text("name", t.name)
		if len(t.description) > 0 {
			w.text("description", t.description)
		}
		w.objectSchema("parameters", t.schema)
		if t.strict.isTrue() {
			w.chatStrict(t.strict, t.schema)
		}
		w.literal("}}")
	}
	w.literal("]")
	if choice := r.toolChoice; choice.name != nil {
		w.next(`"tool_choice":{"type":"function","function":{`)
		w.text("name", choice.name)
		w.literal("}}")
	} else if choice.mode != "" {
		w.word("tool_choice", choice.mode)
	}
	switch r.parallel {
	case yes:
		w.next(`"parallel_tool_calls":true`)
	case no:
		w.next(`"parallel_tool_calls":false`)
	}
}

func (w *writer) chatMessages() {
	system, runs := w.conversation((w.target.Prefill || w.target.ContinueFinal) && w.target.Server == OpenServer)
	if len(runs) > 0 && runs[len(runs)-1][0].role == assistantRole && w.target.ContinueFinal {
		w.next(`"continue_final_message":true,"add_generation_prompt":false`)
	}
	w.next(`"messages":[`)
	if system != nil {
		w.next(`{"role":"system"`)
		w.joined("content", "", system, textPart)
		w.literal("}")
	}
	for _, turn := range runs {
		if turn[0].role == assistantRole {
			w.chatAssistant(turn)
		} else {
			w.chatUser(turn)
		}
	}
	w.literal("]")
}

// joined writes the parts of one kind as one string.
func (w *writer) joined(key, opening string, parts []part, kind partKind) {
	w.key(key)
	w.literal(`"`)
	w.literal(opening)
	between := ""
	for i := range parts {
		if p := &parts[i]; p.kind == kind && len(p.text) > 0 {
			w.literal(between)
			w.write(p.text)
			between = paragraphBreak
		}
	}
	w.literal(`"`)
}

func holds(parts []part, kind partKind) bool {
	for i := range parts {
		if parts[i].kind == kind {
			return true
		}
	}
	return false
}

func (w *writer) chatAssistant(turn []part) {
	hasText, hasCalls := holds(turn, textPart), holds(turn, callPart)
	if !hasText && !hasCalls {
		return
	}
	w.next(`{"role":"assistant"`)
	if hasText {
		w.joined("content", "", turn, textPart)
	} else {
		w.next(`"content":null`)
	}
	if field := w.reasoningField(turn, hasCalls); field != "" {
		w.joined(string(field), "", turn, reasoningPart)
	}
	if hasCalls {
		w.chatCalls(turn)
	}
	w.literal("}")
}

// reasoningField is the one in which the target wrote this turn's reasoning. Another's
// reasoning goes only with tool calls, to the servers that may refuse them without it.
func (w *writer) reasoningField(turn []part, hasCalls bool) (field reasoningForm) {
	for i := range turn {
		if p := &turn[i]; p.kind == reasoningPart && len(p.text) > 0 {
			if form := openSeal(p.label, w.issuer).form; form == formReasoning || form == formReasoningContent {
				return form
			}
			if hasCalls && w.target.Server == OpenServer {
				field = formReasoningContent
			}
		}
	}
	return field
}

func (w *writer) chatCalls(turn []part) {
	var signature text
	if w.target.Server == GoogleServer {
		signature = text(unsignedCall)
	}
	w.next(`"tool_calls":[`)
	for i := range turn {
		p := &turn[i]
		if p.kind == reasoningPart {
			if sealed := openSeal(p.label, w.issuer); sealed.form == formThoughtSignature {
				signature = sealed.payload
			}
		}
		if p.kind != callPart {
			continue
		}
		w.next(`{"type":"function"`)
		w.text("id", w.ids.of(w, p))
		w.next(`"function":{`)
		w.text("name", p.name)
		switch {
		case p.extra.present():
			w.encoded("arguments", p.extra)
		case p.text.blank():
			w.word("arguments", "{}")
		default:
			w.text("arguments", p.text)
		}
		w.literal("}")
		if signature != nil {
			w.next(`"extra_content":{"google":{`)
			w.text("thought_signature", signature)
			w.literal("}}")
			signature = nil
		}
		w.literal("}")
	}
	w.literal("]")
}

// chatUser puts the results first, since they must follow their calls.
// A tool's message holds only text, so its attachments go with the user's.
func (w *writer) chatUser(turn []part) {
	var few [8]*part
	said := few[:0]
	for i := range turn {
		switch p := &turn[i]; {
		case p.kind == resultPart:
			opening := ""
			if p.failed {
				opening = failedResult
			}
			w.next(`{"role":"tool"`)
			w.text("tool_call_id", w.ids.of(w, p))
			w.joined("content", opening, resultContent(turn[i:]), textPart)
			w.literal("}")
		case !p.inResult || p.kind != textPart:
			said = append(said, p)
		}
	}
	// Only OpenAI is known to take system text anywhere. Elsewhere it keeps its place and loses its role.
	isSystem := func(p *part) bool { return p.kind == lateSystemPart && w.target.Server == OpenAIServer }
	for len(said) > 0 {
		role, end := "user", slices.IndexFunc(said, isSystem)
		switch end {
		case 0:
			role, end = "system", 1
		case -1:
			end = len(said)
		}
		w.next("{")
		w.word("role", role)
		w.chatContent(said[:end])
		w.literal("}")
		said = said[end:]
	}
}

func (w *writer) chatContent(parts []*part) {
	if first := parts[0]; len(parts) == 1 && first.kind != imagePart && first.kind != filePart {
		w.text("content", first.text)
		return
	}
	w.next(`"content":[`)
	for _, p := range parts {
		switch p.kind {
		case imagePart:
			w.next(`{"type":"image_url","image_url":{`)
			w.url("url", p)
			if p.extra.is("low") || p.extra.is("high") {
				w.value("detail", p.extra)
			}
			w.literal("}}")
		case filePart:
			w.next(`{"type":"file","file":{`)
			if len(p.name) > 0 {
				w.text("filename", p.name)
			} else {
				w.word("filename", "document.pdf")
			}
			w.url("file_data", p)
			w.literal("}}")
		default:
			w.next(`{"type":"text"`)
			w.text("text", p.text)
			w.literal("}")
		}
	}
	w.literal("]")
}

func (w *writer) url(key string, p *part) {
	if p.label == nil {
		w.text(key, p.text)
	} else {
		w.text(key, text("data:"), p.label, text(";base64,"), p.text)
	}
}

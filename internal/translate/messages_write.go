package translate

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

const (
	// defaultLimit stands for no limit, which Messages does not allow. Every current Claude model takes it.
	defaultLimit = 32000
	// leastBudget is the smallest thinking budget, which must also be below the limit.
	leastBudget = 1024
	// mostCacheMarks is how many one request may have.
	mostCacheMarks = 4
)

// budgetModels are those from before adaptive thinking, under any cloud's name for them.
var budgetModels = regexp.MustCompile(`claude-(3|(opus|sonnet|haiku)-4([-.][015]\b|-2025|@|$))`)

// messagesWriter knows which cache marks to keep.
type messagesWriter struct {
	*writer
	// surplusMarks is how many of the first marks must go, and lastMark is for the end of the prompt.
	surplusMarks int
	lastMark     value
	marksEnd     bool
}

func writeMessages(base *writer) {
	w, r := &messagesWriter{writer: base}, base.request
	limit := cmp.Or(w.start(), defaultLimit)
	w.number("max_tokens", limit)
	w.sampling()
	w.stop("stop_sequences")
	if at := slices.IndexFunc(r.stop, func(sequence value) bool { return sequence.text().blank() }); at >= 0 {
		w.refuse(r.stop[at], "holds a sequence of only white space")
	}
	w.refuseVerbosity()
	if r.user.isString() {
		w.next(`"metadata":{`)
		w.text("user_id", userID(r.user))
		w.literal("}")
	}
	system, runs := w.conversation(w.target.Prefill)
	w.outputConfig(w.thinking(limit, runs))
	w.planCacheMarks()
	w.tools()
	if system != nil {
		w.next(`"system":[`)
		w.blocks(system, false)
		w.literal("]")
	}
	w.next(`"messages":[`)
	for i, turn := range runs {
		w.turn(turn, i == len(runs)-1)
	}
	w.literal("]}")
}

// sampling sends one of temperature and top_p, as Claude refuses both. At 1, either changes nothing.
func (w *messagesWriter) sampling() {
	temperature, topP := w.request.temperature, w.request.topP
	switch {
	case temperature.float() > 1:
		w.refuse(temperature, "is above 1")
	case !temperature.present() || !topP.present():
	case topP.float() == 1:
		topP = value{}
	case temperature.float() == 1:
		temperature = value{}
	default:
		w.refuse(topP, `cannot go with "temperature"`)
	}
	w.value("temperature", temperature)
	w.value("top_p", topP)
	w.value("top_k", w.request.topK)
}

// thinking turns thinking on where it can be, and returns the effort to send, if any.
func (w *messagesWriter) thinking(limit int, runs [][]part) (effort string) {
	r := w.request
	effort = r.reasoning.effort
	excluded := r.toolChoice.forced() || r.topK.present() ||
		r.temperature.present() && r.temperature.float() != 1 || r.topP.present() && r.topP.float() < 0.95
	switch {
	case effort == "":
	case !budgetModels.MatchString(w.target.Model):
		// Some of these refuse to have thinking turned off, so the least effort stands for none.
		if effort != "none" && !excluded {
			w.next(`"thinking":{"type":"adaptive","display":"summarized"}`)
		}
		if effort == "none" || effort == "minimal" {
			return "low"
		}
		return effort
	case effort == "none", w.loopLacksThinking(runs):
	case excluded:
		w.refuse(r.reasoning.at, "cannot go with a forced tool or with sampling settings on this model")
	case limit <= leastBudget:
		w.refuse(r.reasoning.at, "needs an output limit above 1024 on this model")
	default:
		w.next(`"thinking":{"type":"enabled"`)
		w.number("budget_tokens", max(leastBudget, min(thinkingBudgets[effort], limit/2)))
		w.literal("}")
	}
	return ""
}

// loopLacksThinking reports a tool loop that did not begin with this target's
// signed thinking. A model with a budget can go on with it only without thinking.
func (w *messagesWriter) loopLacksThinking(runs [][]part) bool {
	first := len(runs)
	for first >= 2 && holds(runs[first-1], resultPart) {
		first -= 2
	}
	return first < len(runs) && !w.isSigned(&runs[first][0])
}

func (w *messagesWriter) isSigned(p *part) bool {
	if p.kind != reasoningPart {
		return false
	}
	sealed := openSeal(p.label, w.issuer)
	return len(sealed.payload) > 0 && (sealed.form == formThinking || sealed.form == formRedacted)
}

func (w *messagesWriter) outputConfig(effort string) {
	f := w.request.format
	if effort == "" && !f.at.present() {
		return
	}
	w.next(`"output_config":{`)
	if effort != "" {
		w.word("effort", effort)
	}
	switch {
	case f.schema.present():
		w.enforce(f.at, f.schema, faultForMessages)
		w.next(`"format":{"type":"json_schema","schema":{`)
		w.value("description", f.description)
		if f.description.present() && f.schema.peek("description").present() {
			w.refuse(f.description, "has no place beside the schema's own")
		}
		if members := bytes.TrimSpace(f.schema.raw()[1:]); len(members) > len("}") {
			w.next("")
			w.write(members)
		} else {
			w.literal("}")
		}
		w.literal("}")
	case f.at.present():
		w.refuse(f.at, "has no equivalent without a schema")
	}
	w.literal("}")
}

// planCacheMarks keeps the caller's last marks. OpenAI caches unasked and Anthropic does
// not, so a request without any gets one if its prompt is likely to come again.
func (w *messagesWriter) planCacheMarks() {
	r, marks := w.request, 0
	for _, t := range r.tools {
		if t.cache.present() {
			marks++
		}
	}
	for i := range r.parts {
		if r.parts[i].cache.present() {
			marks++
		}
	}
	w.lastMark = r.cacheAll
	w.marksEnd = r.cacheAll.present() || marks == 0 && (r.cacheKey.present() || holds(r.parts, resultPart))
	if w.marksEnd {
		marks++
	}
	w.surplusMarks = marks - mostCacheMarks
}

// cacheMark ends a block with the caller's mark, or with ours if it is the last.
func (w *messagesWriter) cacheMark(mark value, last bool) {
	if mark.present() {
		w.surplusMarks--
	}
	if kept := mark.present() && w.surplusMarks < 0 || last && w.marksEnd; !kept {
		return
	}
	w.next(`"cache_control":{"type":"ephemeral"`)
	if ttl := cmp.Or(mark, w.lastMark).peek("ttl"); ttl.is("1h") {
		w.value("ttl", ttl)
	}
	w.literal("}")
}

func (w *messagesWriter) tools() {
	if !w.hasTools() {
		return
	}
	r := w.request
	w.next(`"tools":[`)
	for _, t := range r.tools {
		w.next("{")
		w.text("name", t.name)
		if len(t.description) > 0 {
			w.text("description", t.description)
		}
		w.objectSchema("input_schema", t.schema)
		if t.strict.isTrue() {
			w.enforce(t.strict, t.schema, faultForMessages)
			w.value("strict", t.strict)
		}
		w.cacheMark(t.cache, false)
		w.literal("}")
	}
	w.literal("]")
	choice := r.toolChoice
	if choice.mode == "" && r.parallel != no {
		return
	}
	w.next(`"tool_choice":{`)
	switch {
	case choice.name != nil:
		w.word("type", "tool")
		w.text("name", choice.name)
	case choice.forced():
		w.word("type", "any")
	default:
		w.word("type", cmp.Or(choice.mode, "auto"))
	}
	if r.parallel == no && choice.mode != "none" {
		w.next(`"disable_parallel_tool_use":true`)
	}
	w.literal("}")
}

// turn leaves out one that would be empty. Results come first, as they must.
func (w *messagesWriter) turn(turn []part, last bool) {
	if turn[0].role == assistantRole {
		if holds(turn, textPart) || holds(turn, callPart) {
			w.next(`{"role":"assistant","content":[`)
			w.blocks(turn, last)
			w.literal("]}")
		}
		return
	}
	w.next(`{"role":"user","content":[`)
	for i := range turn {
		if p := &turn[i]; p.kind == resultPart {
			content := resultContent(turn[i:])
			w.result(p, content, last && i+len(content) == len(turn)-1)
		}
	}
	w.blocks(turn, last)
	w.literal("]}")
}

// result takes the marks of its content, which is where Anthropic wants them.
func (w *messagesWriter) result(p *part, content []part, last bool) {
	w.next(`{"type":"tool_result"`)
	w.text("tool_use_id", w.ids.of(w.writer, p))
	if p.failed {
		w.next(`"is_error":true`)
	}
	mark := p.cache
	if len(content) > 0 {
		w.next(`"content":[`)
		for i := range content {
			w.block(&content[i])
			w.literal("}")
			mark = cmp.Or(content[i].cache, mark)
		}
		w.literal("]")
	}
	w.cacheMark(mark, last)
	w.literal("}")
}

// blocks writes all but results.
func (w *messagesWriter) blocks(parts []part, last bool) {
	for i := range parts {
		switch p := &parts[i]; {
		case p.kind == resultPart, p.inResult:
		case p.kind == reasoningPart:
			w.signedThinking(p)
		default:
			w.block(p)
			w.cacheMark(p.cache, last && i == len(parts)-1)
			w.literal("}")
		}
	}
}

func (w *messagesWriter) signedThinking(p *part) {
	if !w.isSigned(p) {
		return
	}
	if sealed := openSeal(p.label, w.issuer); sealed.form == formRedacted {
		w.next(`{"type":"redacted_thinking"`)
		w.text("data", sealed.payload)
	} else {
		w.next(`{"type":"thinking"`)
		w.text("thinking", p.text)
		w.text("signature", sealed.payload)
	}
	w.literal("}")
}

// block leaves its object open.
func (w *messagesWriter) block(p *part) {
	switch p.kind {
	case imagePart:
		w.next(`{"type":"image"`)
		w.source(p, "image/jpeg", "image/png", "image/gif", "image/webp")
	case filePart:
		w.next(`{"type":"document"`)
		if len(p.name) > 0 {
			w.text("title", p.name)
		}
		w.source(p, "application/pdf")
	case callPart:
		w.next(`{"type":"tool_use"`)
		w.text("id", w.ids.of(w.writer, p))
		w.text("name", p.name)
		w.input(p)
	default:
		w.next(`{"type":"text"`)
		w.text("text", p.text)
	}
}

func (w *messagesWriter) source(p *part, mediaTypes ...string) {
	if p.label == nil {
		if w.target.NoLinks {
			w.refuse(w.request.prompt, "holds an image's URL, which this provider does not fetch")
		}
		w.next(`"source":{"type":"url"`)
		w.text("url", p.text)
		w.literal("}")
		return
	}
	mediaType := string(bytes.ToLower(p.label.appendDecoded(nil)))
	if mediaType == "image/jpg" {
		mediaType = "image/jpeg"
	}
	if !slices.Contains(mediaTypes, mediaType) {
		w.refuse(w.request.prompt, "holds an attachment of a type that is not taken there")
		return
	}
	w.next(`"source":{"type":"base64"`)
	w.word("media_type", mediaType)
	w.text("data", p.text)
	w.literal("}")
}

// input writes a call's arguments as the object that Messages needs. Those that
// are none, as when an answer was cut short, are kept as a string inside one.
func (w *messagesWriter) input(p *part) {
	if p.extra.present() {
		w.value("input", p.extra)
		return
	}
	w.key("input")
	if p.text.blank() {
		w.literal("{}")
		return
	}
	if !w.dry {
		before := len(w.bytes)
		w.bytes = p.text.appendDecoded(w.bytes)
		if isObject(w.bytes[before:]) {
			return
		}
		w.bytes = w.bytes[:before]
	}
	w.literal("{")
	w.text("invalid_json", p.text)
	w.literal("}")
}

func isObject(raw []byte) bool {
	trimmed := bytes.TrimSpace(raw)
	return len(trimmed) > 0 && trimmed[0] == '{' && wire.ValidJSON(raw)
}

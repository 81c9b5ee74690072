// Package translate puts one API's request and answer in another's terms. It does no I/O.
//
// A request is read into terms that belong to no API, and written out of them, so
// each API has at most four parts and no pair of APIs has any. What cannot be
// carried is an [Obstacle]. So is each field that no reader took and that is not
// in the table of hints, at any depth.
package translate

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/wire"
)

// dialect is what is known of one API. The first two parts serve its callers, and the next two its targets.
type dialect struct {
	readRequest  func(*request, value)
	newRenderer  func(*request) renderer
	writeRequest func(*writer)
	newParser    func() parser
}

var dialects = map[*wire.API]dialect{
	wire.Chat:      {readChat, newChatRenderer, writeChat, newChatParser},
	wire.Messages:  {readMessages, newMessagesRenderer, writeMessages, newMessagesParser},
	wire.Responses: {readRequest: readResponses, newRenderer: newResponsesRenderer},
}

// Via returns the API in which a target that speaks these is asked for a caller of another. It
// is nil if the target speaks the caller's own, or if there is no translation.
func Via(caller *wire.API, spoken []string) *wire.API {
	if dialects[caller].readRequest == nil || slices.Contains(spoken, caller.Name) {
		return nil
	}
	for _, name := range spoken {
		if api := wire.Named(name); dialects[api].writeRequest != nil {
			return api
		}
	}
	return nil
}

// Server is a family of chat servers. Each takes another set of fields.
type Server int

// The families of server.
const (
	// OpenServer runs open models, whose templates want system text first and may want reasoning back.
	OpenServer Server = iota
	// OpenAIServer is OpenAI's own, wherever it is hosted.
	OpenAIServer
	// GoogleServer wants a signature on each turn's tool calls.
	GoogleServer
	// StrictServer refuses fields that OpenAI does not define.
	StrictServer
)

// Target is where a request is to go.
type Target struct {
	API *wire.API
	// Model is the target's own name for the model.
	Model string
	// Issuer names the target or its state group. Reasoning goes back only to its issuer.
	Issuer string
	Server Server
	// CapField is a chat target's name for the output limit.
	CapField string
	// MaxOutput is the most output to ask for, or 0.
	MaxOutput int
	// Prefill says that the target carries on from a final assistant message,
	// and ContinueFinal that it does so when it is told to.
	Prefill, ContinueFinal bool
	// NoLinks says that the target fetches no image from a URL.
	NoLinks bool
	// Resuming says that the request asks for the rest of an answer, of which the caller has the start.
	Resuming bool
	// Ignore lists the fields that count as not sent, as an Obstacle names them.
	Ignore []string
}

// Obstacle is a field that affects the answer and cannot be carried.
type Obstacle struct {
	// Field is a path of keys. It may end in the type of an element, and holds nothing else of the request.
	Field string
	// Reason completes a sentence that begins with the field.
	Reason string
}

func (o *Obstacle) Error() string { return `"` + o.Field + `" ` + o.Reason }

// Source is a caller's request, indexed. It is for one goroutine, and holds the body until Release.
type Source struct {
	api     *wire.API
	doc     document
	indexed bool
	// request is what was last read, with these fields ignored.
	request *request
	ignored []string
	// parts is room for those of the request, and is reused.
	parts []part
}

var sources = sync.Pool{New: func() any { return new(Source) }}

// Open indexes a request in an API for which Via gives another.
func Open(request *wire.Request) *Source {
	s := sources.Get().(*Source)
	s.api, s.indexed = request.API, s.doc.index(request.Body())
	return s
}

// Release ends the use of a source.
func (s *Source) Release() {
	const mostPooled = 1 << 16
	if cap(s.doc.nodes) <= mostPooled {
		clear(s.parts[:cap(s.parts)])
		*s = Source{doc: document{nodes: s.doc.nodes}, parts: s.parts}
		sources.Put(s)
	}
}

// Check says whether the request can go to a target. If so, it gives the most bytes that Write will add.
func (s *Source) Check(target Target) (size int, obstacle *Obstacle) {
	if !s.indexed {
		return 0, &Obstacle{"the body", "holds more than half a million values"}
	}
	r := s.read(target.Ignore)
	if r.obstacle != nil {
		return 0, r.obstacle
	}
	w := newWriter(r, target, output{dry: true})
	dialects[target.API].writeRequest(w)
	return w.size, w.obstacle
}

// Write appends the request in the terms of a target that has passed Check.
func (s *Source) Write(empty []byte, target Target) []byte {
	w := newWriter(s.read(target.Ignore), target, output{bytes: empty})
	dialects[target.API].writeRequest(w)
	return w.bytes
}

// NewAnswer follows the answer to what Write gave. The id, of letters and digits, is
// unique to this attempt. The answer keeps nothing of the source.
func (s *Source) NewAnswer(target Target, id string, now time.Time) *Answer {
	r := s.read(target.Ignore)
	return &Answer{
		parser: dialects[target.API].newParser(), newParser: dialects[target.API].newParser,
		renderer: dialects[s.api].newRenderer(r),
		id:       id, created: int(now.Unix()), model: quoted(target.Model), issuer: issuerTag(target.Issuer),
		streamed: r.stream, keepsText: !r.stream || s.api == wire.Responses,
		// The seam of a resumed answer must see all that comes.
		hidesReasoning: r.reasoning.hidden && !target.Resuming, dropsBlankText: s.api == wire.Messages && !target.Resuming,
	}
}

// Clone copies an answer that has had no event, for a second call. Nil gives nil.
func (a *Answer) Clone() *Answer {
	if a == nil {
		return nil
	}
	own := *a
	own.parser, own.renderer = a.newParser(), a.renderer.clone()
	return &own
}

func (s *Source) read(ignore []string) *request {
	if s.request != nil && slices.Equal(ignore, s.ignored) {
		return s.request
	}
	if s.request != nil {
		for i := range s.doc.nodes {
			s.doc.nodes[i].marks = 0
		}
	}
	root := s.doc.root()
	for _, field := range ignore {
		root.omit(strings.Split(field, "."))
	}
	r := &request{root: root, parts: s.parts[:0]}
	root.string("model")
	r.stream = root.boolean("stream").isTrue()
	dialects[s.api].readRequest(r, root)
	var path []byte
	for member := range s.doc.unread() {
		path = member.appendPath(path[:0])
		if !isHint(s.api, path, member) {
			r.refuse(member, noEquivalent)
			break
		}
	}
	s.request, s.ignored, s.parts = r, ignore, r.parts
	return r
}

// essential fields make the request what it is, or bound its cost.
var essential = []string{
	"model", "stream", "messages", "messages.role", "messages.content", "input", "input.role", "input.content",
	"max_tokens", "max_completion_tokens", "max_output_tokens",
}

// MayIgnore reports whether Target.Ignore can hold this.
func MayIgnore(field string) bool {
	return field == fieldName([]byte(field)) && !slices.Contains(strings.Split(field, "."), "") && !slices.Contains(essential, field)
}

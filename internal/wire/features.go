package wire

import (
	"bytes"
	"iter"
	"slices"
	"strconv"
)

// A feature is something that a provider may lack. Its name begins with its kind.
const (
	// BetaFeature is a value of the anthropic-beta header.
	BetaFeature = "beta:"
	// FieldFeature is a top-level field of the body.
	FieldFeature = "field:"
	// ToolFeature is a tool's type.
	ToolFeature = "tool:"
	// SourceFeature is where an image or a document comes from, such as url or file.
	SourceFeature = "source:"
)

const (
	// mostFeatures is several times what any real request uses.
	mostFeatures = 256
	// mostCacheMarks is several times what Anthropic accepts.
	mostCacheMarks = 16
)

func (r *Request) root() node {
	start := len(r.body) - len(bytes.TrimLeft(r.body, jsonSpace))
	return node{document: r.body, span: span{start, len(r.body)}}
}

// Features lists those that the caller's body uses, each once.
func (r *Request) Features() []string {
	var features []string
	note := func(kind, name string) {
		if name != "" && len(features) < mostFeatures && !slices.Contains(features, kind+name) {
			features = append(features, kind+name)
		}
	}
	for key, value := range r.root().members() {
		if value.filled() {
			note(FieldFeature, string(key))
		}
	}
	for tool := range r.value("tools").elements() {
		note(ToolFeature, tool.get("type").word())
	}
	if r.API.Name == Messages.Name && bytes.Contains(r.body, []byte(`"source"`)) {
		for block := range r.blocks() {
			note(SourceFeature, block.get("source", "type").word())
		}
	}
	return features
}

// blocks yields the content blocks of a Messages request, with those inside a tool's result or a document.
func (r *Request) blocks() iter.Seq[node] {
	return func(yield func(node) bool) {
		for message := range r.prompt().elements() {
			for block := range message.get("content").elements() {
				if !yield(block) {
					return
				}
				for _, inside := range []node{block.get("content"), block.get("source", "content")} {
					for inner := range inside.elements() {
						if !yield(inner) {
							return
						}
					}
				}
			}
		}
	}
}

// WithoutCacheScope removes the scope from each cache_control of a Messages request. The caching stays.
func (r *Request) WithoutCacheScope() *Request {
	if !bytes.Contains(r.body, []byte(`"scope"`)) {
		return r
	}
	edited, removed := r.draft(), 0
	for _, holders := range []iter.Seq[node]{slices.Values([]node{r.root()}), r.value("system").elements(), r.value("tools").elements(), r.blocks()} {
		for holder := range holders {
			scope := holder.get("cache_control", "scope")
			if scope.given() && removed < mostCacheMarks {
				edited.edits, removed = append(edited.edits, scope.removed()), removed+1
			}
		}
	}
	return edited
}

// WithoutField leaves model or stream out of the body, for a provider that takes it in the URL. The request keeps its meaning.
func (r *Request) WithoutField(key string) *Request {
	edited := r.draft()
	edited.unset(key)
	return edited
}

// WithText sets a top-level field to a string.
func (r *Request) WithText(key, text string) *Request { return r.with(key, quote(text)) }

// WithList sets a top-level field to an array of strings.
func (r *Request) WithList(key string, texts []string) *Request {
	return r.with(key, string(marshal(texts)))
}

// WithLeastLimit gives a Messages request the lowest max_tokens that is valid beside its thinking budget.
func (r *Request) WithLeastLimit() *Request {
	budget, _ := r.value("thinking").get("budget_tokens").count()
	return r.with("max_tokens", strconv.Itoa(budget+1))
}

func (r *Request) with(key, value string) *Request {
	edited := r.draft()
	edited.set(key, value)
	return edited
}

package translate

import "slices"

// A deferred tool is hidden from the model until the conversation loads it. No other API
// understands that, so a target is offered the tools that are loaded when the history ends.

// setLoaded notes that the conversation has loaded or removed a tool, and returns the words that tell the model so.
func (r *request) setLoaded(name text, loaded bool) text {
	if r.loaded == nil {
		r.loaded = map[string]bool{}
	}
	r.loaded[string(name)] = loaded
	if loaded {
		return slices.Concat(text("The tool "), name, text(" is now available."))
	}
	return slices.Concat(text("The tool "), name, text(" is no longer available."))
}

func (r *request) hideUnloadedTools() {
	r.tools = slices.DeleteFunc(r.tools, func(t tool) bool {
		loaded, named := r.loaded[string(t.name)]
		return !loaded && (named || t.deferred) && string(t.name) != string(r.toolChoice.name)
	})
}

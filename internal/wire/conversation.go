package wire

import "github.com/cespare/xxhash/v2"

// conversationBytes is how much of each opening message identifies a conversation.
const conversationBytes = 2 << 10

// conversation hashes prompt_cache_key, or else the text up to the first user
// message. Only text counts, since clients move cache markers between turns.
func (f *reader) conversation() uint64 {
	if key := f.request.value("prompt_cache_key"); key.isString() && key.filled() {
		return xxhash.Sum64(key.raw())
	}
	var digest xxhash.Digest
	digest.Reset()
	add := func(at span) { _, _ = digest.Write(f.raw(span{at.start, min(at.end, at.start+conversationBytes)})) }

	add(f.firstText(f.system))
	if f.prompt.elements == 0 {
		add(f.prompt.span)
	}
	for _, at := range f.prompt.head() {
		message := f.readItem(at)
		if message.content.end == 0 {
			add(at) // a plain string, or an item of another kind
		} else {
			add(f.firstText(message.content))
		}
		if string(f.raw(message.role)) == `"user"` {
			break
		}
	}
	return digest.Sum64()
}

// firstText locates content that is a string, or the first text among its parts.
func (f *reader) firstText(content member) span {
	if content.elements == 0 {
		return content.span
	}
	for _, part := range content.head() {
		if text := f.readItem(part).text; text.end > 0 {
			return text
		}
	}
	return span{}
}

// item locates the members of a message or of one part of its content.
type item struct {
	role, text span
	content    member
}

// readItem scans the whole item, as some SDKs write the role after the content.
func (f *reader) readItem(at span) item {
	var found item
	s := scanner{data: f.request.body, known: &f.known, onMember: func(key []byte, value member) {
		switch string(key) {
		case `"role"`:
			found.role = value.span
		case `"text"`:
			found.text = value.span
		case `"content"`:
			found.content = value
		}
	}}
	s.value(at.start, 0)
	return found
}

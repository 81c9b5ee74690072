package wire

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"
)

// mark says what the value at a place is.
type mark uint8

const (
	unmarked mark = iota

	markResponse
	markConversation
	markMessage
	markSigned
	markOther
	markSkill
	// These ids name an answer with whose prompt the provider compares this one, to explain a cache miss.
	markComparedResponse
	markComparedMessage
	// markThreaded is an option with which a later request can name this one's answer.
	markThreaded
	// The members of a Responses item, and then the item, which they show to be a reference or not.
	markItemID
	markItemType
	markItemBody
	markItem

	// markText is a delta's text, of which it matters only that there is some.
	markText
	// markIgnored is a value that has no bearing on what a delta means.
	markIgnored
)

// marks assigns marks to paths. A dot separates keys, # is every element of an array, and * every member of an object.
type marks map[string]mark

// under returns the marks as they lie below each of the paths.
func (m marks) under(paths ...string) marks {
	moved := marks{}
	for _, parent := range paths {
		for path, mark := range m {
			moved[strings.TrimSuffix(parent+"."+path, ".")] = mark
		}
	}
	return moved
}

// place is a node in the tree of marked paths, which the scanner follows as it
// descends. Nil stands for all that is off the tree.
type place struct {
	key     string
	mark    mark
	members []*place
	each    *place
}

func places(sets ...marks) *place {
	root := &place{}
	for _, set := range sets {
		for path, mark := range set {
			at := root
			for key := range strings.SplitSeq(path, ".") {
				at = at.grow(key)
			}
			at.mark = mark
		}
	}
	return root
}

func (p *place) grow(key string) *place {
	if key == "#" {
		if p.each == nil {
			p.each = &place{}
		}
		return p.each
	}
	if p.named(key) == nil {
		p.members = append(p.members, &place{key: key})
	}
	return p.named(key)
}

func (p *place) named(key string) *place {
	for _, child := range p.members {
		if child.key == key {
			return child
		}
	}
	return nil
}

// member follows a key, however it is spelt.
func (p *place) member(quotedKey []byte) *place {
	if p == nil || p.members == nil {
		return nil
	}
	if first := p.members[0]; first.key == "*" {
		return first
	}
	return p.named(string(foldKey(quotedKey)))
}

func (p *place) element() *place {
	if p == nil {
		return nil
	}
	return p.each
}

// longestKey is the size of the longest key that matters, with every letter escaped.
const longestKey = 6 * len(`"structured_outputs_config"`)

// foldKey spells a quoted key as servers written in Go match it: under Unicode
// case folding. It is empty for a key that is too long to matter.
func foldKey(quotedKey []byte) []byte {
	if len(quotedKey) > longestKey {
		return nil
	}
	key := quotedKey[1 : len(quotedKey)-1]
	if bytes.IndexByte(key, '\\') >= 0 {
		key = []byte(unquote(quotedKey))
	}
	for _, c := range key {
		if c-'A' <= 'Z'-'A' || c >= utf8.RuneSelf {
			return bytes.Map(func(r rune) rune { return unicode.ToLower(unicode.ToUpper(r)) }, key)
		}
	}
	return key
}

// unquote decodes a valid JSON value if it is a string. gjson would swallow the
// escape that follows a lone surrogate, and so read other text than a target does.
func unquote(value []byte) string {
	if len(value) == 0 || value[0] != '"' {
		return ""
	}
	if text := string(value[1 : len(value)-1]); !strings.Contains(text, `\`) {
		return text
	}
	var text string
	_ = json.Unmarshal(value, &text)
	return text
}

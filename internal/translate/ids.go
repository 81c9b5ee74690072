package translate

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
)

// longestCallID is the least that any server has allowed, and longestName the most for a tool or a user.
const longestCallID, longestName = 40, 64

func isIDByte(c byte) bool { return c|0x20-'a' < 26 || c-'0' <= 9 || c == '_' || c == '-' }

func isPortable(id text) bool {
	return len(id) > 0 && len(id) <= longestCallID && !slices.ContainsFunc(id, func(c byte) bool { return !isIDByte(c) })
}

// digest gives 24 letters and digits.
func digest(of []byte) text {
	sum := sha256.Sum256(of)
	return hex.AppendEncode(nil, sum[:12])
}

func derivedCallID(from text, n int) text {
	return append(text("call_"), digest(strconv.AppendInt(append(slices.Clone(from), 0), int64(n), 10))...)
}

// callIDs gives a conversation's tool calls ids that every API takes, each once. A longer
// conversation gets the same ids for the calls that it shares, so prompt caches hold.
type callIDs struct{ calls, results map[string]int }

func (c *callIDs) of(w *writer, p *part) text {
	if w.dry {
		w.size += longestCallID
		return nil
	}
	if c.calls == nil {
		c.calls, c.results = map[string]int{}, map[string]int{}
	}
	seen := c.calls
	if p.kind == resultPart {
		seen = c.results
	}
	earlier := seen[string(p.label)]
	seen[string(p.label)] = earlier + 1
	if earlier == 0 && isPortable(p.label) {
		return p.label
	}
	return derivedCallID(p.label, earlier)
}

// isCounter reports an id such as call_0, which its server gives out again in the next turn.
func isCounter(id text) bool {
	const mostDigits = 3
	stem := bytes.TrimRight(id, "0123456789")
	return len(id)-len(stem) <= mostDigits && (len(stem) == 0 || stem[len(stem)-1] == '_' || stem[len(stem)-1] == '-')
}

// userID is a digest of an id that a provider would refuse: a long one, or an address.
func userID(user value) text {
	id := user.text()
	if len(id) > longestName || bytes.IndexByte(id, '@') >= 0 {
		return digest(id)
	}
	return id
}

// flatName is the one name of a tool in a namespace.
func flatName(group, member text) text {
	if len(group) == 0 {
		return member
	}
	name := slices.Concat(group, text("__"), member)
	if len(name) <= longestName {
		return name
	}
	short := slices.Concat(digest(group)[:8], []byte("__"))
	if len(short)+len(member) > longestName {
		return digest(name)
	}
	return append(short, member...)
}

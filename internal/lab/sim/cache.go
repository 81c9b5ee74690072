package sim

import (
	"container/list"
	"hash/maphash"
	"slices"
	"sync"
)

const (
	blockTokens = 16
	blockBytes  = blockTokens * BytesPerToken
)

// prefixCache remembers recently used prompt blocks. A block's key covers all
// the text before it, so only a shared prefix can hit.
type prefixCache struct {
	limit int // blocks
	seed  maphash.Seed

	mu     sync.Mutex
	recent list.List // of keys, most recent first
	blocks map[uint64]*list.Element
}

func newPrefixCache(tokens int) *prefixCache {
	return &prefixCache{limit: tokens / blockTokens, seed: maphash.MakeSeed(), blocks: map[uint64]*list.Element{}}
}

// use stores the prompt and returns how many of its leading tokens were
// already there.
func (c *prefixCache) use(prompt string) (cachedTokens int) {
	keys := c.keys(prompt)
	c.mu.Lock()
	defer c.mu.Unlock()

	for _, key := range keys {
		if c.blocks[key] == nil {
			break
		}
		cachedTokens += blockTokens
	}
	// Backwards, so that a prompt's tail is evicted before its head.
	for _, key := range slices.Backward(keys) {
		if block := c.blocks[key]; block != nil {
			c.recent.MoveToFront(block)
		} else {
			c.blocks[key] = c.recent.PushFront(key)
		}
	}
	for c.recent.Len() > max(c.limit, 0) {
		delete(c.blocks, c.recent.Remove(c.recent.Back()).(uint64))
	}
	return cachedTokens
}

func (c *prefixCache) keys(prompt string) []uint64 {
	type link struct {
		previous uint64
		text     string
	}
	var keys []uint64
	var key uint64
	for ; len(prompt) >= blockBytes && len(keys) < c.limit; prompt = prompt[blockBytes:] {
		key = maphash.Comparable(c.seed, link{key, prompt[:blockBytes]})
		keys = append(keys, key)
	}
	return keys
}

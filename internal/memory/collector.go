package memory

import (
	"runtime/debug"
	"sync"
)

const (
	// largeBytes is the size above which buffers are not reused.
	largeBytes = 1 << largestPooled
	// uncollectedPart divides the limit to give how much may be made in large buffers between two collections.
	uncollectedPart = 8
)

// collector frees large buffers before more are made. Left alone, the runtime would
// first let their garbage grow to as much again as all that is in use.
type collector struct {
	mu sync.Mutex
	// made counts the bytes of large buffers since the last collection.
	made int64
}

// before precedes the making of a buffer. Makers of large ones wait for a collection under way, or they would outrun it.
func (c *collector) before(bytes, limit int64) {
	if bytes <= largeBytes {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.made += bytes
	if c.made > limit/uncollectedPart {
		c.made = 0
		// Freed pages must go back too: a buffer of another size would not fit them.
		debug.FreeOSMemory()
	}
}

package memory

import (
	"math/bits"
	"sync"
)

// Buffers up to 2^largestPooled bytes are reused, in powers of two.
const smallestPooled, largestPooled = 10, 22

var pools [largestPooled + 1]sync.Pool

// Buffer is a body that counts against a budget until it is released.
type Buffer struct {
	// Bytes must not be used after Release.
	Bytes []byte

	budget  *Budget
	charged int64
}

// newBuffer has room for at least so many bytes, and is not yet charged.
func newBuffer(budget *Budget, room int64) *Buffer {
	class := max(bits.Len64(uint64(room-1)), smallestPooled)
	if class > largestPooled {
		return &Buffer{Bytes: make([]byte, 0, room), budget: budget}
	}
	buffer, _ := pools[class].Get().(*Buffer)
	if buffer == nil {
		buffer = &Buffer{Bytes: make([]byte, 0, 1<<class)}
	}
	buffer.budget = budget
	return buffer
}

// Release ends the buffer's use. A nil buffer needs none.
func (b *Buffer) Release() {
	if b == nil {
		return
	}
	b.budget.Give(b.charged)
	if class := bits.Len(uint(cap(b.Bytes) - 1)); class <= largestPooled {
		*b = Buffer{Bytes: b.Bytes[:0]}
		pools[class].Put(b)
	}
}

package history

import "iter"

// ring keeps the latest values. Its zero value is empty.
type ring[T any] struct {
	slots []T
	added int
}

// claim returns the slot for a new value. Once size values are kept, it still holds the oldest.
func (r *ring[T]) claim(size int) *T {
	if r.slots == nil {
		r.slots = make([]T, size)
	}
	r.added++
	return &r.slots[(r.added-1)%size]
}

func (r *ring[T]) newestFirst() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for i := r.added - 1; i >= max(0, r.added-len(r.slots)); i-- {
			if !yield(&r.slots[i%len(r.slots)]) {
				return
			}
		}
	}
}

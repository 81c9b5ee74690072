package memory

import (
	"container/list"
	"errors"
	"io"
	"sync"
)

const (
	// chunk is what a connection may hold uncounted while its body arrives.
	chunk = 32 << 10
	// trusted is the most that is set aside for a body of which one chunk has come.
	trusted = 1 << 20
	// growth is how many times what has arrived may be set aside after that.
	growth = 4
	// unevictablePart divides the limit to give the most that slow senders can keep.
	unevictablePart = 8
	// overhead stands for what a request holds besides its body while it waits.
	overhead = 32 << 10
)

// Read takes in a whole body of at most so many bytes, which the reader must
// enforce. It fails with ErrFull when the limit leaves no room.
func (b *Budget) Read(r io.Reader, most, limit int64) (*Buffer, error) {
	// A limit as large as the largest body admits that body.
	limit += overhead
	buffer := b.firstBuffer(most, limit)
	err := buffer.fill(r)
	if err == nil {
		scratch := buffer
		buffer, err = b.readLarge(r, scratch, most, limit)
		scratch.Release()
	}
	if err != nil && !errors.Is(err, io.EOF) {
		buffer.Release()
		return nil, err
	}
	due := max(int64(len(buffer.Bytes))-buffer.charged, 0) + overhead
	if !b.Take(due, limit) {
		buffer.Release()
		return nil, ErrFull
	}
	buffer.charged += due
	return buffer, nil
}

// firstBuffer has a spare byte, which shows the end of a body that fits. While little
// is in use it takes a body of middling size whole, which saves a copy but cannot be evicted.
func (b *Budget) firstBuffer(most, limit int64) *Buffer {
	if most >= chunk && most <= trusted {
		if b.used.Add(most) <= limit/unevictablePart {
			buffer := newBuffer(b, most+1)
			buffer.charged = most
			return buffer
		}
		b.Give(most)
	}
	return newBuffer(b, min(most+1, chunk))
}

// fill reads until the buffer is full. Unlike io.ReadFull, it tells a body's end from a cut.
func (b *Buffer) fill(r io.Reader) (err error) {
	for err == nil && len(b.Bytes) < cap(b.Bytes) {
		var n int
		n, err = r.Read(b.Bytes[len(b.Bytes):cap(b.Bytes)])
		b.Bytes = b.Bytes[:len(b.Bytes)+n]
	}
	return err
}

// readLarge blocks only on the scratch buffer, so that an eviction frees the rest at once.
func (b *Budget) readLarge(r io.Reader, scratch *Buffer, most, limit int64) (*Buffer, error) {
	u := &upload{budget: b, buffer: newBuffer(b, 1)}
	b.mu.Lock()
	u.entry = b.uploads.PushBack(u)
	b.mu.Unlock()

	var err error
	var arrived, room int64
	for {
		arrived += int64(len(scratch.Bytes))
		if arrived > room {
			larger := max(arrived, min(most, max(trusted, growth*arrived)))
			if !u.grow(room, larger, limit) {
				err = ErrFull
				break
			}
			room = larger
		}
		if !u.add(scratch.Bytes) || err != nil {
			break
		}
		scratch.Bytes = scratch.Bytes[:0]
		err = scratch.fill(r)
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if u.entry == nil {
		return nil, ErrFull
	}
	b.uploads.Remove(u.entry)
	return u.surrender(), err
}

// upload is a large body that is still arriving.
type upload struct {
	budget *Budget
	// entry is guarded by the budget's lock. It is nil once the upload is evicted.
	entry *list.Element

	mu sync.Mutex
	// buffer is nil once it is surrendered.
	buffer *Buffer
}

func (u *upload) grow(room, larger, limit int64) bool {
	if !u.budget.take(larger-room, limit, u) {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	old := u.buffer
	if old == nil {
		u.budget.Give(larger - room)
		return false
	}
	u.buffer = newBuffer(u.budget, larger)
	u.buffer.Bytes, u.buffer.charged, old.charged = append(u.buffer.Bytes, old.Bytes...), larger, 0
	old.Release()
	return true
}

func (u *upload) add(bytes []byte) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.buffer != nil {
		u.buffer.Bytes = append(u.buffer.Bytes, bytes...)
	}
	return u.buffer != nil
}

func (u *upload) size() int64 {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.buffer.charged
}

func (u *upload) surrender() *Buffer {
	u.mu.Lock()
	defer u.mu.Unlock()
	buffer := u.buffer
	u.buffer = nil
	return buffer
}

package upstream

import "github.com/caddyllmfailover/caddy-llm-failover/internal/memory"

const (
	// unmeteredBytes is what an answer may have in hand without a charge: a burst, and part of the next.
	unmeteredBytes = 2 * burstBytes
	// copiesInHand allows for a buffer that doubles, and for a copy of what it holds.
	copiesInHand = 3
)

// meter charges for what must be in hand all at once: an event, a preamble or an error.
type meter struct {
	*exchange
	// inHand counts the bytes read. Its owner lowers it when it has passed them on.
	inHand int
}

func (m *meter) Read(p []byte) (int, error) {
	if size := copiesInHand * m.inHand; m.inHand > unmeteredBytes && size > m.reserved {
		if !m.call.Memory.Need(size - m.reserved) {
			return 0, memory.ErrFull
		}
		m.reserved = size
	}
	n, err := m.body.Read(p)
	m.inHand += n
	return n, err
}

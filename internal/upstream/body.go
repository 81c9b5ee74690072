package upstream

import (
	"io"
	"net/http"
	"sync"
)

// requestBody lends the caller's bytes to net/http, which keeps a request and
// its readers for as long as the response lasts. Readers reach the bytes only
// through it, so that it can take them back.
type requestBody struct {
	mu     sync.Mutex
	pieces [][]byte
	size   int64
	// borrowers counts the unfinished readers, and one more while a retry could ask for another.
	borrowers int
	lease     io.Closer
}

// newRequestBody starts with one borrower: the round trip, which ends with giveBack.
func newRequestBody(pieces [][]byte, lease io.Closer) *requestBody {
	b := &requestBody{pieces: pieces, borrowers: 1, lease: lease}
	for _, piece := range pieces {
		b.size += int64(len(piece))
	}
	return b
}

// open implements http.Request.GetBody.
func (b *requestBody) open() (io.ReadCloser, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.borrowers == 0 {
		return nil, http.ErrBodyReadAfterClose
	}
	b.borrowers++
	return &bodyReader{body: b}, nil
}

func (b *requestBody) giveBack() {
	b.mu.Lock()
	b.borrowers = max(0, b.borrowers-1)
	b.unlock()
}

// recall takes the bytes from readers that net/http is yet to close.
func (b *requestBody) recall() {
	b.mu.Lock()
	b.borrowers = 0
	b.unlock()
}

// unlock frees the bytes if nobody borrows them.
func (b *requestBody) unlock() {
	var lease io.Closer
	if b.borrowers == 0 {
		lease, b.lease, b.pieces = b.lease, nil, nil
	}
	b.mu.Unlock()
	if lease != nil {
		_ = lease.Close() // it only gives memory back
	}
}

// bodyReader is finished at its last byte, since HTTP/2 closes it only when the response ends.
type bodyReader struct {
	body          *requestBody
	piece, offset int
	// err is set once it is finished.
	err error
}

func (r *bodyReader) Read(p []byte) (n int, _ error) {
	b := r.body
	b.mu.Lock()
	defer b.unlock()
	if b.borrowers == 0 {
		r.finish(http.ErrBodyReadAfterClose)
	}
	for r.err == nil && n < len(p) {
		copied := copy(p[n:], b.pieces[r.piece][r.offset:])
		if n, r.offset = n+copied, r.offset+copied; r.offset == len(b.pieces[r.piece]) {
			r.piece, r.offset = r.piece+1, 0
		}
		if r.piece == len(b.pieces) {
			r.finish(io.EOF)
		}
	}
	return n, r.err
}

func (r *bodyReader) Close() error {
	r.body.mu.Lock()
	defer r.body.unlock()
	r.finish(http.ErrBodyReadAfterClose)
	return nil
}

// finish needs the body's lock.
func (r *bodyReader) finish(err error) {
	if r.err == nil {
		r.err, r.body.borrowers = err, max(0, r.body.borrowers-1)
	}
}

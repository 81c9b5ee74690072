package pipeline

import (
	"context"
	"errors"
	"net/http"
	"strconv"

	"github.com/caddyllmfailover/caddy-llm-failover/internal/memory"
)

// largestResult bounds the answer that a job keeps.
const largestResult = 64 << 20

// resultWriter keeps a job's response. With no memory for it, it waits: the answer has been paid for.
type resultWriter struct {
	ctx    context.Context
	room   *memory.Account
	header http.Header
	body   []byte
	// charged is the largest size of body for which room has been charged.
	charged    int
	overflowed bool
}

func (w *resultWriter) Header() http.Header { return w.header }

func (*resultWriter) WriteHeader(int) {}

func (*resultWriter) Flush() {}

func (w *resultWriter) Write(p []byte) (int, error) {
	size := len(w.body) + len(p)
	if size > largestResult {
		w.overflowed = true
		return 0, errors.New("the result is too large")
	}
	if size > cap(w.body) {
		announced, _ := strconv.Atoi(w.header.Get("Content-Length"))
		if err := w.grow(min(max(size, announced, 2*len(w.body)), largestResult)); err != nil {
			return 0, err
		}
	}
	w.body = append(w.body, p...)
	return len(p), nil
}

// grow charges twice the size: for the smaller buffer now, and for the store's copy later.
func (w *resultWriter) grow(size int) error {
	if size > w.charged {
		if err := w.room.Await(w.ctx, 2*(size-w.charged)); err != nil {
			return err
		}
		w.charged = size
	}
	w.body = append(make([]byte, 0, size), w.body...)
	return nil
}

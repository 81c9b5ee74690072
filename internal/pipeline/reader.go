package pipeline

import (
	"net/http"
	"sync"
	"time"
)

// progressBytes is the most that one write may hold, so that a slow reader is not taken for one that has stopped.
const progressBytes = 32 << 10

// watchedClient fails a write that the client leaves blocked for too long. A write deadline
// would not do: on HTTP/2 it also ends a response that has merely had nothing to say.
type watchedClient struct {
	http.ResponseWriter
	patience time.Duration

	mu    sync.Mutex
	timer *time.Timer
	// writing keeps a timer that fires late from a response that may have ended.
	writing bool
}

func (c *watchedClient) Unwrap() http.ResponseWriter { return c.ResponseWriter }

func (c *watchedClient) Write(p []byte) (written int, err error) {
	defer c.rest()
	for err == nil && written < len(p) {
		c.expect()
		var n int
		n, err = c.ResponseWriter.Write(p[written:min(len(p), written+progressBytes)])
		written += n
	}
	return written, err
}

// FlushError is how http.ResponseController flushes.
func (c *watchedClient) FlushError() error {
	c.expect()
	defer c.rest()
	return http.NewResponseController(c.ResponseWriter).Flush()
}

func (c *watchedClient) expect() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing = true
	if c.timer == nil {
		c.timer = time.AfterFunc(c.patience, c.giveUp)
	} else {
		c.timer.Reset(c.patience)
	}
}

func (c *watchedClient) rest() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.writing {
		c.writing = false
		c.timer.Stop()
	}
}

func (c *watchedClient) giveUp() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.writing {
		// A writer that takes no deadline cannot be helped.
		_ = http.NewResponseController(c.ResponseWriter).SetWriteDeadline(time.Unix(1, 0))
	}
}
